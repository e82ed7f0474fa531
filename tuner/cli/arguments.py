"""The argument parser. Defaults are defined in the Python API, so an omitted flag is not passed."""

import argparse
from importlib.metadata import version
from typing import Any, NoReturn, get_args

from graphtune.datasets.config import SplitKind, Task, Transform
from graphtune.errors import InputError


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def build_parser() -> Parser:
    parser = Parser(prog="graphtune", description="Tune, test and use models of molecule pairs and mixtures.")
    parser.add_argument("--version", action="version", version=version("graphtune"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, description: str, has_run_argument: bool = True) -> Parser:
        subparser = commands.add_parser(name, help=description, description=description)
        if has_run_argument:
            subparser.add_argument("run", metavar="RUN", help="a run directory")
        return subparser

    search = add_command(
        "search", "tune, train and test a model on your table or a built-in dataset", has_run_argument=False
    )
    _add_data_arguments(search)
    add_search_argument = search.add_argument_group("search").add_argument
    add_search_argument(
        "--preset",
        metavar="auto|quick|paper|best",
        help="quick takes minutes, best searches longer, paper is CGIB as published; auto (the default) starts quick",
    )
    add_search_argument(
        "--learners",
        action="append",
        metavar="NAME[,NAME...]",
        help="which learners to blend: cgib, descriptors, fingerprint, boosting; default all",
    )
    add_search_argument(
        "--prevalence", type=float, metavar="P", help="the fraction of pairs that you expect to be positive"
    )
    add_search_argument("--init", metavar="RUN", help="start from this run's weights (transfer learning)")
    add_search_argument(
        "--out", metavar="DIRECTORY", help="default runs/SPACE or runs/SPACE-DATA; repeat the command to resume"
    )
    add_search_argument("--trials", type=int, metavar="N", help="how many combinations of settings to try in total")
    add_search_argument("--repeats", type=int, metavar="N", help="seeds per combination, ranked by their mean")
    add_search_argument(
        "--stack-size", type=int, metavar="N", help="the most trials that a worker trains as one network; 1 for none"
    )
    add_search_argument("--epochs", type=int, metavar="N", help="the maximum number of epochs per trial")
    add_search_argument(
        "--time-budget", metavar="30m", help="a limit on the run's total time, such as 90s, 30m or 1h30m"
    )
    add_search_argument(
        "--set",
        action="append",
        metavar="KEY=VALUE[,VALUE...]",
        help="fix a setting, or search a list or LOW:HIGH[:log]",
    )
    add_search_argument("--no-pretrained", action="store_true", help="start every learner from random weights")
    add_search_argument("--no-prune", action="store_true", help="do not stop poor trials early")
    add_search_argument(
        "--dry-run", action="store_true", help="show how the data is read and what would run, then stop"
    )
    _add_resource_arguments(search)

    prepare = add_command("prepare", "clean, split and featurise data without searching", has_run_argument=False)
    _add_data_arguments(prepare)
    prepare.add_argument("--export", dest="out", metavar="FILE.csv", help="write the cleaned rows with their splits")

    evaluate = add_command("evaluate", "retrain the best settings several times, to compare with published scores")
    evaluate.add_argument("--repeats", type=int, metavar="N", help="default 5")
    _add_resource_arguments(evaluate)

    predict = add_command("predict", "predict each row of a table")
    predict.add_argument("file", metavar="FILE")
    predict.add_argument("--out", required=True, metavar="FILE", help=".csv, .tsv, their .gz, .parquet or .xlsx")
    _add_table_arguments(predict)
    predict.add_argument("--examples", metavar="FILE", help="for PRODIGY, a few labelled examples of each class")
    predict.add_argument("--top", type=int, metavar="K", help="for a triple with a ?, how many answers; default 10")

    score = add_command("score", "compare a saved model's predictions with measured values")
    score.add_argument("file", metavar="FILE")
    score.add_argument("--target", action="append", metavar="COL", help="default: the column named as in training")
    score.add_argument("--out", metavar="FILE.json")
    _add_table_arguments(score)

    refit = add_command("refit", "train a run's model again on every row, test rows included")
    refit.add_argument("--out", required=True, metavar="DIRECTORY", help="a new model directory")
    for retraining in (evaluate, refit):
        retraining.add_argument("--trial", type=int, metavar="N", help="use this trial's settings; default the best")
    _add_resource_arguments(refit)

    screen = add_command("screen", "predict all pairs of two lists")
    screen.add_argument("first", metavar="FIRST.smi")
    screen.add_argument("second", metavar="SECOND.smi")
    screen.add_argument("--out", required=True, metavar="FILE", help=".csv, .tsv, their .gz, .parquet or .xlsx")
    screen.add_argument("--top", type=int, metavar="K", help="keep the K highest predictions")
    screen.add_argument("--per", choices=("first", "second"), help="apply --top to each molecule of that list")
    screen.add_argument("--suggest", type=int, metavar="K", help="choose the K pairs most worth measuring next")
    screen.add_argument("--lowest", action="store_true", help="with --top or --suggest, seek the lowest values")
    screen.add_argument("--target", metavar="NAME", help="with --top or --suggest, which of several targets to rank")
    screen.add_argument("--graphs", metavar="FILE.jsonl", help="the graphs that the lists' ids name")
    for subparser in (predict, score, screen):
        subparser.add_argument(
            "--measured", metavar="FILE", help="new measurements, headed as in training, that correct the predictions"
        )

    explain = add_command("explain", "show what each group of atoms adds to a prediction")
    explain.add_argument("first", metavar="SMILES")
    explain.add_argument(
        "partners",
        metavar="SMILES",
        nargs="*",
        help="for a model of pairs: one partner, several to compare, or a mixture's components",
    )
    explain.add_argument("--out", required=True, metavar="FILE.svg|FILE.json")
    explain.add_argument("--target", metavar="NAME", help="which of several targets; default the first")
    explain.add_argument("--gate", action="store_true", help="draw the CGIB network's gate in place of the effects")
    for subparser in (screen, explain):
        subparser.add_argument(
            "--at",
            dest="conditions",
            action="append",
            metavar="NAME=VALUE",
            help="a condition or fraction; screen also takes 280,300 and 280:320:10",
        )

    compare = add_command("compare", "compare runs on the test rows that they share", has_run_argument=False)
    compare.add_argument("runs", metavar="RUN", nargs="+", help="two or more runs; differences are from the first")
    compare.add_argument("--out", metavar="FILE.json")

    report = add_command("report", "write report.html again")
    for subparser in (evaluate, predict, score, refit, screen, explain, compare, report):
        subparser.add_argument("--trust-code", action="store_true", help="allow a custom model's own code to run")

    add_command("list", "show the spaces, presets and datasets", has_run_argument=False)
    return parser


def _add_data_arguments(command: Parser) -> None:
    group = command.add_argument_group("data")
    group.add_argument("--space", required=True, metavar="NAME|FILE.yaml", help="see `graphtune list`")
    group.add_argument("--dataset", metavar="NAME", help="a built-in dataset; default the space's first")
    group.add_argument("--data", metavar="FILE", help="your table: CSV, TSV, their gzip, Excel or Parquet")
    _add_table_arguments(group)
    group.add_argument(
        "--target", action="append", metavar="COL", help="a column to predict; 'none' if every row is a positive"
    )
    group.add_argument("--extra", action="append", metavar="COL", help="a condition, such as temperature or cell line")
    group.add_argument(
        "--component",
        action="append",
        nargs="+",
        metavar=("COL", "FRACTION_COL"),
        help="a molecule of a mixture and its fraction; one fraction may be omitted",
    )
    group.add_argument("--weight", metavar="COL", help="each row's weight in training; scores are unweighted")
    group.add_argument(
        "--transform", choices=get_args(Transform), help="learn and score the transformed target; predict in its units"
    )
    group.add_argument("--ignore", action="append", metavar="COL", help="a column to leave unused on purpose")
    group.add_argument("--metric", metavar="NAME", help="what to optimise, such as mae, r2, average_precision or mcc")
    group.add_argument("--task", choices=get_args(Task), help="default: inferred from the target's values")
    group.add_argument("--split-column", metavar="COL", help="your own split: train, val, test")
    group.add_argument(
        "--split", choices=get_args(SplitKind), help="default: random, unless the space or dataset has its own"
    )
    group.add_argument("--keep-order", action="store_true", help="use each pair's order; it may leak the label")
    group.add_argument(
        "--exclude", metavar="FILE", help="leave out this table's pairs and held-out molecules, to pre-train for --init"
    )
    group.add_argument("--seed", type=int, metavar="N", help="the seed of every random choice; default 0")


def _add_table_arguments(group: argparse._ActionsContainer) -> None:
    group.add_argument("--first", metavar="COL", help="the first molecule's column, such as the solute's")
    group.add_argument("--second", metavar="COL", help="the second molecule's column")
    group.add_argument("--sheet", metavar="NAME", help="the workbook's sheet, if several hold pairs")
    group.add_argument(
        "--graphs", metavar="FILE", help="graphs that the table names by id, or a knowledge graph's known edges"
    )


def _add_resource_arguments(command: Parser) -> None:
    group = command.add_argument_group("machines")
    group.add_argument("--cpus-per-trial", type=int, metavar="N", help="default 1")
    group.add_argument(
        "--gpus-per-trial", type=float, metavar="X", help="a fraction of one GPU; default set by the model's size"
    )
    group.add_argument("--max-concurrent", type=int, metavar="N", help="trials at once; default as many as fit")
    group.add_argument("--address", metavar="RAY_ADDRESS", help="join a running Ray cluster from one of its nodes")
    group.add_argument("--cluster", metavar="cluster.yaml", help="run on a cluster started by `ray up`")
