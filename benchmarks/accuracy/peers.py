"""`python -m benchmarks.accuracy.peers DIRECTORY [CASE...] [PROGRAM...]`: graphtune and its peers on equal test rows.

Results are cached in DIRECTORY, so an interrupted run resumes. Programs that are not named are
shown if they have a result there. It needs GRAPHTUNE_DATA.
"""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import lightgbm
import numpy as np
import pandas as pd
from rdkit import Chem
from rdkit.Chem import Descriptors

from benchmarks import chemprop
from benchmarks.measure import run_graphtune
from graphtune.datasets.pairs.novelty import NOVELTY_LEVELS
from graphtune.models.evaluation.metrics import compute_scores

DATA_DIRECTORY = Path(os.environ.get("GRAPHTUNE_DATA", ""))
CHEMPROP_EPOCHS = 50


@dataclass(frozen=True)
class Case:
    space: str
    flags: tuple[object, ...] = ()
    conditions: tuple[str, ...] = ()

    def read_rows(self, table: Path) -> pd.DataFrame:
        """Return the exported `table` as the peers get it: on the model's scale, and with no blank condition."""
        rows = pd.read_csv(table)
        if "--transform" in self.flags:
            rows["target"] = np.log10(rows.target)
        return rows.fillna(rows.loc[rows.split == "train", list(self.conditions)].median())

    @property
    def is_binary(self) -> bool:
        return self.space == "ddi"

    def score(self, table: pd.DataFrame, output: np.ndarray) -> float:
        targets = table.target[table.split == "test"].to_numpy()
        return next(iter(compute_scores("binary" if self.is_binary else "regression", targets, output).values()))


BIGSOLDB = (
    "--data",
    DATA_DIRECTORY / "bigsoldb/bigsoldb_chemprop_nonaq.csv.gz",
    "--target",
    "logS",
    "--extra",
    "temperature",
)
BROUWER = ("--data", DATA_DIRECTORY / "activity/Brouwer_2021.csv.gz", "--target", "log-gamma", "--extra", "T")
ONS = (
    "--data",
    DATA_DIRECTORY / "ons/20150430SolubilitiesSum.xlsx",
    "--first=solute SMILES",
    "--second=solvent SMILES",
    "--ignore=identifier",
)
SOLAR = (
    "--data",
    DATA_DIRECTORY / "solar/Saeki_corrected.csv.gz",
    "--first=p(SMILES)",
    "--second=n(SMILES)",
    "--ignore=HOMO_p(eV),Eg_p(eV),LUMO_n(eV),LUMO_p(eV),HOMO_n(eV),Eg_n(eV),Voc(V),FF,Jsc(mA/cm2)",
)
ELECTROLYTE_CONDITIONS = ("temperature", "molality", "mw")
ELECTROLYTE = (
    *("--data", DATA_DIRECTORY / "electrolyte/clean_train_data.csv.gz", "--first=smiles", "--second=salt smiles"),
    *("--target=conductivity", *(f"--extra={name}" for name in ELECTROLYTE_CONDITIONS)),
)
CASES = {
    "bigsoldb": Case("solvation", BIGSOLDB, ("temperature",)),
    "combisolv": Case("solvation"),
    "freesolv": Case("solvation", ("--dataset", "freesolv")),
    "chchminer": Case("ddi"),
    "chchminer-cold": Case("ddi", ("--split", "cold")),
    "compsol": Case("solvation", ("--dataset", "compsol")),
    "cocrystal": Case("ddi", ("--data", DATA_DIRECTORY / "cocrystal/2_meps_dataset.csv.gz", "--target", "co-crystal")),
    "combisolu-cold": Case("solvation", ("--dataset", "combisolu", "--split", "cold"), ("temperature",)),
    "brouwer-cold": Case("solvation", (*BROUWER, "--split", "cold"), ("T",)),
    "lifetime-scaffold": Case("chromophore", ("--dataset", "lifetime", "--split", "scaffold")),
    # No default was tried on these before they were measured.
    "ons-cold": Case("solvation", (*ONS, "--target=concentration (M)", "--transform", "log10", "--split", "cold")),
    "solar-cold": Case("solvation", (*SOLAR, "--target=PCE_max(%)", "--split", "cold")),
    "electrolyte-cold": Case("solvation", (*ELECTROLYTE, "--split", "cold"), ELECTROLYTE_CONDITIONS),
}


def run_search(case: Case, output_directory: Path, *flags: str) -> float:
    if not (output_directory / "summary.json").exists():
        run_graphtune("search", "--space", case.space, *case.flags, *flags, "--out", output_directory)
    summary = _read_summary(output_directory)
    return summary["best"]["test"][summary["metric"]]


def score_quick_preset(case: Case, table: Path, output_directory: Path) -> float:
    return run_search(case, table.with_suffix(""))


def score_best_preset(case: Case, table: Path, output_directory: Path) -> float:
    return run_search(case, output_directory, "--preset", "best")


def score_fingerprint(case: Case, table: Path, output_directory: Path) -> float:
    """The default search's fingerprint network, which is fully trained on all but the test rows."""
    summary = _read_summary(table.with_suffix(""))
    return summary["learners"]["fingerprint"]["test"][summary["metric"]]


def score_boosting(case: Case, table: Path, output_directory: Path) -> float:
    """LightGBM on all of RDKit's descriptors. Early stopping sets the rounds, and it then learns from val too."""
    rows = case.read_rows(table)
    names, ids = np.unique(rows[["first", "second"]], return_inverse=True)
    descriptors = [list(Descriptors.CalcMolDescriptors(Chem.MolFromSmiles(name), 0).values()) for name in names]
    first, second = np.nan_to_num(descriptors).clip(-1e9, 1e9).astype(np.float32)[ids.T]
    sides = [first + second, np.abs(first - second)] if case.is_binary else [first, second]
    inputs = np.column_stack([*sides, rows[list(case.conditions)]])
    parameters = {"objective": "binary" if case.is_binary else "regression", "learning_rate": 0.05, "extra_trees": True}
    parameters |= {"feature_fraction": 0.3, "min_data_in_leaf": 5, "num_threads": 1, "verbosity": -1}

    def build_dataset(*splits: str) -> lightgbm.Dataset:
        return lightgbm.Dataset(inputs[rows.split.isin(splits)], rows.target[rows.split.isin(splits)])

    stopping = [lightgbm.early_stopping(100, verbose=False)]
    rounds = lightgbm.train(
        parameters, build_dataset("train"), 3000, [build_dataset("val")], callbacks=stopping
    ).best_iteration
    model = lightgbm.train(parameters, build_dataset("train", "val"), rounds)
    return case.score(rows, model.predict(inputs[rows.split == "test"], raw_score=True))


def score_chemprop(case: Case, table: Path, output_directory: Path) -> float:
    options = ["-t", "classification", "--mpn-shared"] if case.is_binary else []
    options += ["--descriptors-columns", *case.conditions] if case.conditions else []
    rows = case.read_rows(table)
    rows.to_csv(chemprop_table := output_directory.with_suffix(".csv"), index=False)
    chemprop.train_model(chemprop_table, output_directory, CHEMPROP_EPOCHS, *options)
    return case.score(rows, pd.read_csv(output_directory / "model_0" / "test_predictions.csv").target.to_numpy())


PEERS = {"boosting": score_boosting, "fingerprint": score_fingerprint, "chemprop": score_chemprop}
PROGRAMS = {"quick": score_quick_preset, "best": score_best_preset, **PEERS}


def main(directory: Path, selected_names: list[str]) -> None:
    cases, programs = ([name for name in names if name in selected_names] or list(names) for names in (CASES, PROGRAMS))
    print(f"| Data | {' | '.join(PROGRAMS)} | Error against the best peer |\n|---{'|---' * (len(PROGRAMS) + 1)}|")
    changes = []
    for name in cases:
        case, table, scores = CASES[name], directory / f"{name}.csv", {}
        if not table.exists():
            run_graphtune("prepare", "--space", case.space, *case.flags, "--export", table)
        for program, measure in PROGRAMS.items():
            if not (result_path := directory / f"{name}-{program}.json").exists() and program in programs:
                result_path.write_text(json.dumps(measure(case, table, result_path.with_suffix(""))))
            if result_path.exists():
                scores[program] = json.loads(result_path.read_text())
        errors = {program: 1 - score if case.is_binary else score for program, score in scores.items()}
        change = ""
        if "quick" in errors and errors.keys() & PEERS:
            changes.append(errors["quick"] / min(errors[peer] for peer in errors.keys() & PEERS) - 1)
            change = f"{changes[-1]:+.0%}"
        cells = (f"{scores[program]:.4g}" if program in scores else "" for program in PROGRAMS)
        print(f"| {name} | {' | '.join(cells)} | {change} |", flush=True)
    if changes:
        print(f"\nMedian: {median(changes):+.1%}")
    summaries = [_read_summary(directory / name) for name in cases if (directory / name / "summary.json").exists()]
    for novelty in NOVELTY_LEVELS:
        groups = [summary["by_novelty"].get(novelty, {}) for summary in summaries]
        if coverages := [group["coverage"] for group in groups if "coverage" in group and group["rows"] >= 20]:
            print(f"Inside the 90% interval, {novelty}: {fmean(coverages):.1%} over {len(coverages)} cases")


def _read_summary(run: Path) -> dict:
    return json.loads((run / "summary.json").read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
