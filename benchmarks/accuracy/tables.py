"""`python -m benchmarks.accuracy.tables DIRECTORY [CASE...]`: mixtures, a category and several targets.

Finished searches in DIRECTORY are not repeated. It needs GRAPHTUNE_DATA.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.accuracy.peers import DATA_DIRECTORY
from benchmarks.measure import run_graphtune
from graphtune.models.evaluation.metrics import compute_scores

Row = tuple[str, float, float | None]  # the measure, graphtune's value, and the reference value
SPLIT_COLUMN_FLAGS = ("--split-column", "Train_Test_Label")


def run_search(output_directory: Path, *flags: object) -> dict:
    if not (output_directory / "summary.json").exists():
        run_graphtune("search", *flags, "--out", output_directory)
    return json.loads((output_directory / "summary.json").read_text())


def compare_with_published(output_directory: Path, table: Path, target: str, *flags: str) -> Iterator[Row]:
    summary = run_search(output_directory, "--data", table, "--target", target, *SPLIT_COLUMN_FLAGS, *flags)
    rows = pd.read_csv(table).query("Train_Test_Label == 'test'")
    published = compute_scores("regression", rows[target].to_numpy(), rows[f"Predict {target}"].to_numpy())
    yield "RMSE, beside the table's own predictions", summary["best"]["test"]["rmse"], published["rmse"]


def evaluate_viscosity(output_directory: Path) -> Iterator[Row]:
    flags = ("--space=mixture", "--extra=T", "--component", "SMILES_0", "comp_0", "--component", "SMILES_1", "comp_1")
    return compare_with_published(output_directory, DATA_DIRECTORY / "mixtures/published_logV.csv.gz", "logV", *flags)


def evaluate_mixsol(output_directory: Path) -> Iterator[Row]:
    solvents = ("--component", "SMILES_1", "comp_1", "--component", "SMILES_2", "comp_2")
    flags = ("--space=solvation", "--first=SMILES_0", "--extra=Temperature, K", *solvents)
    return compare_with_published(
        output_directory, DATA_DIRECTORY / "mixtures/DrugSolubilityData.csv.gz", "LogS", *flags
    )


def evaluate_synergy(output_directory: Path) -> Iterator[Row]:
    summary = run_search(
        output_directory, "--space=ddi", "--data", DATA_DIRECTORY / "synergy/new_labels_0_10.csv.gz", "--extra=cell"
    )
    yield "AUROC", summary["best"]["test"]["auroc"], None


def evaluate_optical(output_directory: Path) -> Iterator[Row]:
    """One model of three targets, beside a search for each on the same split."""
    data, table, seconds = ("--space=chromophore", "--dataset=optical"), output_directory.with_suffix(".csv"), 0
    joint = run_search(output_directory, *data)
    run_graphtune("prepare", *data, "--export", table)
    rows, input_columns = pd.read_csv(table), ["first", "second", "split"]
    for number, target in enumerate(rows.columns.drop(input_columns)):
        rows[[*input_columns, target]].dropna().to_csv(
            target_table := output_directory.with_name(f"{output_directory.name}-{number}.csv"), index=False
        )
        flags = ("--first=first", "--second=second", "--split-column=split", "--target", target)
        separate = run_search(target_table.with_suffix(""), "--space=chromophore", "--data", target_table, *flags)
        seconds += separate["seconds"]
        yield f"RMSE of {target}", joint["best"]["test"][f"rmse_{target}"], separate["best"]["test"]["rmse"]
    yield "Seconds", joint["seconds"], seconds


CASES = {
    "viscosity": evaluate_viscosity,
    "mixsol": evaluate_mixsol,
    "synergy": evaluate_synergy,
    "optical": evaluate_optical,
}

if __name__ == "__main__":
    print("| Data | Measure | graphtune | Beside |\n|---|---|---|---|")
    for name in sys.argv[2:] or CASES:
        for measure, value, reference in CASES[name](Path(sys.argv[1], name)):
            print(f"| {name} | {measure} | {value:.4g} | {f'{reference:.4g}' if reference else ''} |", flush=True)
