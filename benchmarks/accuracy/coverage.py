"""`python -m benchmarks.accuracy.coverage [CASE...]`: coverage of the 90% intervals on rows hidden from a search.

Each seed hides other molecules, and runs one trial of a small boosting model in this process. It needs GRAPHTUNE_DATA.
"""

import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

import graphtune
from tests.tuner.in_process import search_in_process

SEEDS = (0, 1, 2)
HIDDEN_FRACTION = 0.3  # of the eligible molecules
CHROMOPHORE_COUNT = 1200
SETTINGS = {"trees": 100, "lr": 0.15}
ABSORPTION, EMISSION = "Absorption max (nm)", "Emission max (nm)"


class HiddenRows(NamedTuple):
    visible: pd.DataFrame
    hidden: pd.DataFrame
    targets: list[str]  # coverage is measured for the last one


def sample_molecules(molecules: pd.Series, seed: int) -> pd.Series:
    return molecules.drop_duplicates().sample(frac=HIDDEN_FRACTION, random_state=seed)


def hide_role(table: pd.DataFrame, column: str, seed: int) -> HiddenRows:
    """Of some molecules that have both roles, hide every row that has them in `column`."""
    in_both_roles = table["first"][table["first"].isin(table["second"])]
    is_hidden = table[column].isin(sample_molecules(in_both_roles, seed))
    return HiddenRows(table[~is_hidden], table[is_hidden], ["target"])


def hide_emission(table: pd.DataFrame, seed: int) -> HiddenRows:
    """Of some chromophores, keep the absorption and hide the emission."""
    chromophores = table["first"].drop_duplicates().sample(CHROMOPHORE_COUNT, random_state=seed)
    table = table[table["first"].isin(chromophores)].dropna(subset=ABSORPTION)
    is_hidden = table["first"].isin(sample_molecules(chromophores, seed))
    visible = table.assign(**{EMISSION: table[EMISSION].mask(is_hidden)})
    return HiddenRows(visible, table[is_hidden].dropna(subset=EMISSION), [ABSORPTION, EMISSION])


CASES = {
    "solvent-as-solute": ("solvation", "combisolv", lambda table, seed: hide_role(table, "first", seed)),
    "solute-as-solvent": ("solvation", "combisolv", lambda table, seed: hide_role(table, "second", seed)),
    "unmeasured-target": ("chromophore", "optical", hide_emission),
}


def measure_coverage(space: str, rows: HiddenRows, seed: int, run_directory: Path) -> float:
    """Return the fraction of `rows.hidden` inside their interval. A row with no interval counts as outside."""
    run, _ = search_in_process(
        space=space,
        data=rows.visible[["first", "second", *rows.targets]],
        first="first",
        second="second",
        target=rows.targets,
        learners="boosting",
        set=SETTINGS,
        seed=seed,
        out=run_directory,
    )
    details = graphtune.load(run).predict_details(rows.hidden[["first", "second"]])
    suffix = f"_{rows.targets[-1]}" if len(rows.targets) > 1 else ""
    lower, upper = (np.array(details[bound + suffix], float) for bound in ("lower", "upper"))
    return float(rows.hidden[rows.targets[-1]].between(lower, upper).mean())


def run_case(name: str, directory: Path) -> str:
    """Return the table row of the case `name`."""
    space, dataset, hide_rows = CASES[name]
    graphtune.prepare(space, dataset=dataset, out=directory / "table.csv", quiet=True)
    table = pd.read_csv(directory / "table.csv")
    row_counts, coverages = [], []
    for seed in SEEDS:
        rows = hide_rows(table, seed)
        row_counts.append(f"{len(rows.hidden):,}")
        coverages.append(measure_coverage(space, rows, seed, directory / f"run-{seed}"))
    by_seed = ", ".join(f"{coverage:.1%}" for coverage in coverages)
    return f"| {name} | {dataset} | {', '.join(row_counts)} | {by_seed} | {fmean(coverages):.1%} |"


if __name__ == "__main__":
    print("| Case | Dataset | Hidden rows by seed | Coverage by seed | Mean |\n|---|---|---|---|---|")
    for case_name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as temporary_directory:
            print(run_case(case_name, Path(temporary_directory)), flush=True)
