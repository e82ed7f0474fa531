"""Novelty by role and target, from a search on a synthetic table to `predict`, `score` and the report."""

import numpy as np
import pandas as pd
import pytest

import graphtune
from graphtune.tuner.cli.commands import main
from tests.samples import LIQUIDS, compute_energy, write_csv
from tests.tuner.in_process import search_in_process, write_small_blend_space

SOLUTES = ["C" * length + group for length in range(1, 11) for group in ("N", "S", "Br")]
HEADER = ["solute", "solvent", "a", "b"]
UNMEASURED_SOLUTES = SOLUTES[::3]  # these have no value of the target "b"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("novelty")
    rows = [
        [
            solute,
            solvent,
            compute_energy(solute, solvent),
            "" if solute in UNMEASURED_SOLUTES else len(solute + solvent),
        ]
        for solute in SOLUTES
        for solvent in LIQUIDS
    ]
    return search_in_process(
        space=write_small_blend_space(directory),
        data=write_csv(directory / "table.csv", rows, HEADER),
        target=["a", "b"],
        learners="boosting",
        out=directory / "run",
    )[0]


def test_a_molecule_is_known_only_in_its_role_and_for_its_targets(run):
    details = graphtune.load(run).predict_details([("CS", "O"), ("CN", "O"), ("CO", "O"), ("CN", "CS"), ("O", "CS")])
    assert details["novelty_a"] == ["known", "known", "one new", "one new", "all new"]
    assert details["novelty_b"] == details["novelty"] == ["known", "one new", "one new", "all new", "all new"]
    assert list(details)[-5:] == ["error", "warning", "novelty", "novelty_a", "novelty_b"]
    width_a, width_b = (np.subtract(details[f"upper_{name}"], details[f"lower_{name}"]) for name in "ab")
    assert width_a[1] == pytest.approx(width_a[0])
    assert width_b[1] == pytest.approx(width_b[2])
    assert width_b[1] > width_b[0]


def test_score_groups_each_target_by_its_own_novelty_and_role(run, tmp_path, capsys):
    rows = [["CN", "O", 1, 2], ["CS", "CBr", 3, 4], ["gas", "O", 5, 6]]
    path = write_csv(tmp_path / "new.csv", rows, HEADER)
    errors = abs(graphtune.load(run).predict([row[:2] for row in rows[:2]]) - [[1, 2], [3, 4]])
    result = graphtune.score(run, path)
    known, new_solute = result["by_novelty"]["known"], result["by_new_role"]["new solute"]
    assert (known["mae_a"], new_solute["mae_b"]) == pytest.approx(errors[0])
    assert "mae_b" not in known
    assert "mae_a" not in new_solute
    assert result["by_new_role"]["new solvent"]["mae_a"] == pytest.approx(errors[1, 0])
    assert main(["score", str(run.path), str(path)]) == 0
    assert "new solvent" in capsys.readouterr().out


def test_the_summary_and_report_give_scores_for_each_new_role(run):
    table = pd.read_parquet(run.path / "out_of_fold.parquet")
    one_new = table[(table["novelty_b"] == "one new") & table["b"].notna()]
    expected_rmse = np.sqrt(np.mean((one_new["blend_b"] - one_new["b"]) ** 2))
    assert run.summary["cv"]["one new"]["rmse_b"] == pytest.approx(expected_rmse)
    by_role = run.summary["cv_by_new_role"]
    assert by_role["new solute"]["rows"] + by_role["new solvent"]["rows"] == run.summary["cv"]["one new"]["rows"]
    assert "Cross-validation, new solvent" in (run.path / "report.html").read_text()
