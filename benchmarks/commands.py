"""Whole commands, from the start of the process to its end.

`python -m benchmarks.commands {chemprop,distinct} [--molecules N] [--run RUN]` times only those on distinct molecules.
"""

import argparse
import csv
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks import chemprop
from benchmarks.measure import ALL_THREADS_ENV, Measurement, call_in_subprocess, measure_process, run_graphtune
from graphtune.datasets.io.output import write_table
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.family import EnsembleMember, get_family
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs

Row = tuple[str, Measurement]

QM_PAIR_COUNT = 270_933
DISTINCT_SOLUTE_COUNT = 100_000
SCREEN_LIST_LENGTH = 300
LINKERS = ["CO", "CN(C)", "CS", "C(C)(C)", "C(=O)N", "C(F)(F)", "C(O)", "c1ccc(cc1)", "c1ccc(nc1)", "C1CCN(CC1)"]


def time_startup(directory: Path) -> Iterator[Row]:
    yield "`--help`", run_graphtune("--help")
    yield "`list`", run_graphtune("list")


def time_prepare(directory: Path) -> Iterator[Row]:
    cache = {"GRAPHTUNE_CACHE": str(directory / "cache")}
    for space, name in (("ddi", "chchminer"), ("solvation", "combisolv-qm")):
        yield f"`prepare` {name}", run_graphtune("prepare", "--space", space, "--dataset", name, **cache)
    yield "`prepare` combisolv-qm again", run_graphtune("prepare", "--space", space, "--dataset", name, **cache)
    large_table = write_random_pairs(directory / "large.csv", 10 * QM_PAIR_COUNT, molecule_count=10_000)
    yield (
        "`prepare` ten times as many pairs",
        run_graphtune("prepare", "--space", space, "--data", large_table, **cache),
    )


def time_search(directory: Path) -> Iterator[Row]:
    """Train one epoch, so that start-up and finalization take nearly all of the time."""
    run, length_flags = directory / "run", ("--trials", 1, "--epochs", 1)
    yield (
        "`search`, one epoch of CompSol",
        run_graphtune("search", "--space=solvation", "--dataset=compsol", *length_flags, "--out", run),
    )
    yield "`report`", run_graphtune("report", run)
    yield "`evaluate`, five folds of one epoch", run_graphtune("evaluate", run, "--repeats", 1)


def compare_with_chemprop(directory: Path) -> Iterator[tuple[str, Measurement, Measurement]]:
    """Chemprop's default model beside an epoch of CGIB at the paper's size, and beside a default blend."""
    run_graphtune("prepare", "--space", "solvation", "--export", table := directory / "combisolv.csv")
    short, long = (chemprop.train_model(table, directory / f"epochs-{epochs}", epochs) for epochs in (1, 3))
    seconds, gigabytes = call_in_subprocess("benchmarks.networks:time_epoch", "solvation", "combisolv")
    epoch = replace(long, seconds=(long.seconds - short.seconds) / 2)
    yield "An epoch of CombiSolv, with validation", epoch, replace(epoch, seconds=seconds, gigabytes=gigabytes)
    yield from compare_prediction_with_chemprop(
        directory, directory / "epochs-1", train_default_blend(directory / "blend")
    )


def compare_prediction_with_chemprop(
    directory: Path, chemprop_model: Path, graphtune_model: Path, molecule_count: int = DISTINCT_SOLUTE_COUNT
) -> Iterator[tuple[str, Measurement, Measurement]]:
    tables = {
        "100 pairs": write_distinct_solutes(directory / "few.csv", 100),
        f"{molecule_count:,} distinct solutes": write_distinct_solutes(directory / "distinct.csv", molecule_count),
    }
    for name, table in tables.items():
        costs = (
            chemprop.predict(chemprop_model, table, directory / "chemprop.csv"),
            run_graphtune("predict", graphtune_model, table, "--out", directory / "graphtune.csv", **ALL_THREADS_ENV),
        )
        yield f"`predict` {name}, whole process", *costs


def time_predict(directory: Path) -> Iterator[Row]:
    quick, output_flags = train_default_blend(directory / "quick"), ("--out", directory / "out.csv")
    tables = {
        row_count: write_random_pairs(directory / f"{row_count}.csv", row_count, molecule_count=2000)
        for row_count in (100, 100_000, 1_000_000)
    }
    for row_count, table in tables.items():
        yield f"`predict` {row_count:,} pairs, quick", run_graphtune("predict", quick, table, *output_flags)
    program = "import graphtune, pandas, sys; graphtune.load(sys.argv[1]).predict(pandas.read_csv(sys.argv[2]))"
    yield "`Model.predict` 100,000 pairs, quick", measure_process(sys.executable, "-c", program, quick, tables[100_000])
    with tables[100_000].open() as file:
        molecules = sorted({row["solute"] for row in csv.DictReader(file)})
    (long_list := directory / "list.smi").write_text("\n".join(molecules[::4]))
    yield "`screen` 500 × 500, quick", run_graphtune("screen", quick, long_list, long_list, "--top", 100, *output_flags)
    (short_list := directory / "few.smi").write_text("\n".join(molecules[::20]))
    chains_path = directory / "huge.csv"
    write_table(chains_path, ["solute", "solvent"], [["C" * 1000] * 2, *([smiles, "O"] for smiles in molecules)])
    paper = save_untrained_model(directory / "paper", "ddi", "chchminer", "paper")
    yield (
        "`predict` two 1,000-atom chains among 2,000 pairs, dim 300",
        run_graphtune("predict", paper, chains_path, *output_flags),
    )
    yield "`screen` 100 × 100, dim 300", run_graphtune("screen", paper, short_list, short_list, *output_flags)
    yield "`explain`", run_graphtune("explain", quick, "CC(=O)Oc1ccccc1", "O", "--out", directory / "out.svg")


def time_distinct_molecules(directory: Path, run: Path, molecule_count: int) -> Iterator[Row]:
    """Time the commands other than `predict` on all cores, with the default blend in `run`."""
    variables = ALL_THREADS_ENV | {"GRAPHTUNE_CACHE": str(directory / "cache")}
    for count in (100, molecule_count):
        rows = ([smiles, "CCO", len(smiles)] for smiles in make_distinct_solutes(count))
        write_table(table := directory / f"{count}.csv", ["solute", "solvent", "y"], rows)
        cost = run_graphtune("prepare", "--space", "solvation", "--data", table, **variables)
        yield f"`prepare` {count:,} distinct solutes", cost
    for count in (10, SCREEN_LIST_LENGTH):
        (molecules := directory / f"{count}.smi").write_text("\n".join(make_distinct_solutes(count)))
        cost = run_graphtune("screen", run, molecules, molecules, "--out", directory / "out.csv", **variables)
        yield f"`screen` {count} × {count}", cost
    for count in (1, 50):
        arguments = ("CC(=O)Oc1ccccc1", *make_distinct_solutes(count), "--out", directory / "out.json")
        yield f"`explain` with {count} of them as partners", run_graphtune("explain", run, *arguments, **variables)
    yield "`report`", run_graphtune("report", shutil.copytree(run, directory / "copy"), **variables)


def train_default_blend(directory: Path) -> Path:
    """Speed does not depend on a network's weights, so these train for one epoch. Boosting grows all its trees."""
    if not (directory / "summary.json").exists():
        run_graphtune("search", "--space=solvation", "--trials", 1, "--epochs", 1, "--out", directory)
    return directory


def save_untrained_model(directory: Path, space: str, dataset: str, preset: str) -> Path:
    inputs = SearchInputs.from_options(SearchOptions(space, dataset=dataset, preset=preset, out=directory))
    config, family = inputs.resolve_manifest().parameter_space.build_config({}), get_family("cgib")
    examples = inputs.shards.tables["examples"]
    subset = replace(inputs.shards, tables=inputs.shards.tables | {"examples": examples[::20]})
    weights = family.create_trainer(config, subset, "cpu", 0).serialize_weights()
    family.save_model([EnsembleMember(config, weights)], subset, directory)
    return directory


def make_distinct_solutes(count: int) -> list[str]:
    """Return an even sample of 100,000 synthetic molecules of a drug's size: every chain of five linkers."""
    solutes = [f"ClC{''.join(linkers)}CC(=O)O" for linkers in product(LINKERS, repeat=5)]
    return [solutes[index] for index in np.linspace(0, len(solutes) - 1, count).round().astype(int)]


def write_distinct_solutes(path: Path, count: int) -> Path:
    write_table(path, ["solute", "solvent"], ([smiles, "CCO"] for smiles in make_distinct_solutes(count)))
    return path


def write_random_pairs(path: Path, row_count: int, molecule_count: int) -> Path:
    """Write real molecules from CombiSolv-QM, paired at random, with synthetic targets."""
    inputs = SearchInputs.from_options(SearchOptions("solvation", dataset="combisolv-qm", out="no-such-run"))
    rng = np.random.default_rng(0)
    names = rng.choice(np.array(Pairs.from_shards(inputs.shards).names, object), molecule_count, replace=False)
    columns = rng.choice(names, row_count), rng.choice(names, row_count), rng.normal(size=row_count).round(3)
    write_table(path, ["solute", "solvent", "y"], zip(*columns, strict=True))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=("chemprop", "distinct"))
    parser.add_argument("--molecules", type=int, default=DISTINCT_SOLUTE_COUNT)
    parser.add_argument("--run", type=Path, help="a default `solvation` run, which is trained if it does not exist")
    options = parser.parse_args()
    if not 1 <= options.molecules <= DISTINCT_SOLUTE_COUNT:
        parser.error(f"--molecules must be between 1 and {DISTINCT_SOLUTE_COUNT}, not {options.molecules}")

    def format_cost(cost: Measurement) -> str:
        return f"{cost.seconds:.1f} s, {cost.cpu_seconds:.1f} CPU s, {cost.gigabytes:.1f} GB"

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        run = train_default_blend(options.run or directory / "blend")
        if options.section == "distinct":
            for name, cost in time_distinct_molecules(directory, run, options.molecules):
                print(f"{name}: {format_cost(cost)}", flush=True)
            return
        table, chemprop_model = directory / "freesolv.csv", directory / "chemprop"
        run_graphtune("prepare", "--space", "solvation", "--dataset", "freesolv", "--export", table)
        chemprop.train_model(table, chemprop_model, epochs=1)
        for name, baseline, cost in compare_prediction_with_chemprop(directory, chemprop_model, run, options.molecules):
            ratio = baseline.seconds / cost.seconds
            print(f"{name}: Chemprop {format_cost(baseline)}; graphtune {format_cost(cost)}; {ratio:.2f}x", flush=True)


if __name__ == "__main__":
    main()
