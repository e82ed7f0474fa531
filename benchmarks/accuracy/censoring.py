"""`python -m benchmarks.accuracy.censoring [DATASET...]`: training on bounds, against dropping their rows.

The top quarter of a dataset's targets become `>LIMIT`. One search gets those bounds, and one gets only the other rows.
Both are scored on the true values of the same held-out rows. Searches run in this process. It needs GRAPHTUNE_DATA.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import graphtune
from graphtune.models.evaluation.metrics import compute_scores
from tests.tuner.in_process import use_in_process_worker

CENSORED_FRACTION = 0.25
SPACES = {"compsol": "solvation", "combisolu": "solvation", "combisolv": "solvation", "absorption": "chromophore"}


def load_table(dataset: str, seed: int, split: str | None, validation: bool, directory: Path) -> pd.DataFrame:
    """Return the rows of `dataset` with their splits. With `validation`, those rows replace the test rows."""
    graphtune.prepare(SPACES[dataset], dataset=dataset, seed=seed, split=split, out=directory / "all.csv", quiet=True)
    table = pd.read_csv(directory / "all.csv")
    return table[table.split != "test"].replace({"split": {"val": "test"}}) if validation else table


def measure_errors(space: str, table: pd.DataFrame, directory: Path, **search_options: Any) -> dict[str, float]:
    """Return the RMSE and the interval coverage of both searches, on the true values of the test rows of `table`."""
    limit, test = table.target.quantile(1 - CENSORED_FRACTION), table[table.split == "test"]
    is_censored, conditions = table.target > limit, list(table.columns.drop(["first", "second", "target", "split"]))
    training_tables = {
        "dropped": table[~is_censored],
        "bounds": table.assign(target=table.target.clip(upper=limit), relation=np.where(is_censored, ">", "=")),
    }
    results = {}
    for name, data in training_tables.items():
        columns = {"first": "first", "second": "second", "target": "target", "split_column": "split"}
        with use_in_process_worker():
            run = graphtune.search(
                space, data=data, extra=conditions, out=directory / name, quiet=True, **columns, **search_options
            )
        details = graphtune.load(run).predict_details(test[["first", "second", *conditions]])
        prediction, lower, upper = (np.array(details[key], float) for key in ("prediction", "lower", "upper"))
        results[f"RMSE, {name}"] = compute_scores("regression", test.target.to_numpy(), prediction)["rmse"]
        results[f"Coverage, {name}"] = test.target.between(lower, upper).mean()
    return results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", choices=SPACES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="each gives another split")
    parser.add_argument("--split", choices=["random", "cold"])
    parser.add_argument("--validation", action="store_true", help="score the validation rows, and use no test row")
    parser.add_argument("--preset", default="quick")
    parser.add_argument("--learners", default=())
    parser.add_argument("--trials", type=int, default=1)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    search_options = {name: getattr(arguments, name) for name in ("preset", "learners", "trials", "epochs")}
    search_options["set"] = dict(setting.split("=", 1) for setting in arguments.set)
    for dataset in arguments.datasets or ["compsol", "combisolu"]:
        results_by_seed = {}
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as temporary_path:
                directory = Path(temporary_path)
                table = load_table(dataset, seed, arguments.split, arguments.validation, directory)
                results = measure_errors(SPACES[dataset], table, directory, seed=seed, **search_options)
                results_by_seed[f"seed {seed}"] = results
        scores = pd.DataFrame(results_by_seed).T
        scores.loc["mean"] = scores.mean()
        scores["RMSE reduction"] = 1 - scores["RMSE, bounds"] / scores["RMSE, dropped"]
        print(f"{dataset}\n{scores.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
