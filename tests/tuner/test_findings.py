"""Effects in the summary and the report, and `graphtune compare`, on searches of a synthetic table."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import graphtune
from graphtune import InputError
from graphtune.datasets.io.values import TEST, TRAIN
from graphtune.datasets.pairs.data import Pairs
from graphtune.tuner.cli.commands import main
from graphtune.tuner.reporting.findings import Findings
from graphtune.tuner.reporting.results import generate_search_notes
from graphtune.tuner.search.warm_start import WarmStart
from graphtune.tuner.store.run_directory import Run
from tests.samples import HEADER, ROWS, SOLUTES, write_csv
from tests.tuner.in_process import search_in_process, use_in_process_worker

SPACE = str(Path(__file__).with_name("unblended.yaml"))
TINY_SETTINGS = {"variant": "cgib", "dim": 4, "layers": 1, "head_dim": 8, "fragments": 64, "beta": 1e-3}
TEST_ROWS = [row for row in ROWS if row[0] in SOLUTES[4:17] and row[1] == "O"]


def search_table(directory, name, test_rows, rows=ROWS, lr=5e-3, **options):
    splits = ["test" if row in test_rows else "val" if index % 7 == 3 else "train" for index, row in enumerate(rows)]
    cells = [[*row, split] for row, split in zip(rows, splits, strict=True)]
    table = write_csv(directory / f"{name}.csv", cells, [*HEADER, "split"])
    options |= {"data": table, "split_column": "split", "out": directory / name, "set": TINY_SETTINGS | {"lr": lr}}
    return search_in_process(space=SPACE, **options)[0]


@pytest.fixture(scope="module")
def studied_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    return search_table(
        directory, "run", TEST_ROWS, lr=[1e-7, 1e-6, 3e-2], trials=3, repeats=3, epochs=6, no_prune=True
    )


@pytest.fixture(scope="module")
def other_run(tmp_path_factory):
    """Its rows are in reverse order, and it trains on one of `TEST_ROWS`."""
    return search_table(tmp_path_factory.mktemp("other"), "run", [*TEST_ROWS[1:], ROWS[-1]], ROWS[::-1])


def test_the_summary_and_the_report_give_the_effects(studied_run):
    summary, page = studied_run.summary, (studied_run.path / "report.html").read_text()
    effect = summary["effects"]["lr"]
    means = studied_run.trials.query("variant == 'cgib'").groupby("lr").val_rmse.mean()
    assert (effect["epoch"], effect["significant"]) == (6, True)
    assert [value["difference"] for value in effect["values"]] == pytest.approx(list(means - means.min()), abs=1e-4)
    assert [value["value"] for value in summary["effects"]["variant"]["values"]] == ["cgib", "cigin"]
    assert "at epoch 6 of 6" in summary["conclusion"]
    assert summary["conclusion"] in page
    assert f"{means.min():.4g} ± " in page


def test_the_edge_note_needs_an_effect_and_no_further_tried_value(studied_run):
    manifest, trial_log, result = studied_run.read_manifest(), studied_run.read_trial_log(), studied_run.read_result()
    findings = Findings.from_search(manifest, trial_log, result)
    assert any("lr=0.03" in note for note in generate_search_notes(manifest, trial_log, result, findings))
    no_effect = replace(findings, effects={"lr": replace(findings.effects["lr"], significant=False)})
    assert not any("edge" in note for note in generate_search_notes(manifest, trial_log, result, no_effect))
    trial_log.path = None
    trial_log.end_trial(trial_log.start_trial(trial_log.trials[result.of[0]].params | {"lr": 0.3}), "diverged", "")
    assert not any("edge" in note for note in generate_search_notes(manifest, trial_log, result, findings))


def test_evaluate_adds_its_scores_to_the_report(other_run):
    with use_in_process_worker():
        evaluation = graphtune.evaluate(other_run, repeats=2, quiet=True)
    mean = np.mean([training["test"]["rmse"] for training in evaluation["runs"]])
    assert f"<td>RMSE</td><td>{mean:.4g}</td>" in (other_run.path / "report.html").read_text()
    (other_run.path / "evaluation.json").write_text("{")
    assert "Retrained" not in graphtune.report(other_run).read_text()


def test_compare_scores_only_the_rows_that_no_run_trained_on(studied_run, other_run, tmp_path, capsys):
    shared_rows, runs = TEST_ROWS[1:], (studied_run, other_run)
    errors = [
        graphtune.load(run).predict([row[:2] for row in shared_rows]) - [row[2] for row in shared_rows] for run in runs
    ]
    expected = [np.sqrt(np.mean(run_errors**2)) for run_errors in errors]
    assert main(["compare", *(str(run.path) for run in runs), "--out", str(tmp_path / "result.json")]) == 0
    comparison = json.loads((tmp_path / "result.json").read_text())
    first, second = comparison["runs"]
    assert (comparison["metric"], comparison["rows"]) == ("rmse", len(shared_rows))
    assert [first["score"], second["score"]] == pytest.approx(expected, abs=1e-3)
    assert second["difference"] == pytest.approx(expected[1] - expected[0], abs=1e-3)
    assert second["lower"] < second["difference"] < second["upper"]
    assert (first["settings"]["epochs"], second["settings"]["epochs"]) == (6, 2)
    assert "dim" not in first["settings"]
    assert "Left out: 1 other test row of" in capsys.readouterr().out


def test_compare_refuses_runs_that_trained_on_each_others_test_rows(studied_run, tmp_path, monkeypatch):
    shards, copied_run = studied_run.read_shards(), Run(shutil.copytree(studied_run.path, tmp_path / "run"))
    pairs = Pairs.from_shards(shards)
    swapped_shards = replace(
        shards, tables=replace(pairs, split=np.where(pairs.split == TEST, TRAIN, TEST)).to_tables()
    )
    monkeypatch.setattr(Run, "read_shards", lambda run: swapped_shards if run == copied_run else shards)
    with pytest.raises(InputError, match="share no test row"):
        graphtune.compare(studied_run, copied_run)


def test_compare_refuses_one_run_and_a_reserved_output(studied_run, other_run):
    with pytest.raises(InputError, match="at least 2 runs"):
        graphtune.compare(studied_run)
    with pytest.raises(InputError, match="reserved"):
        graphtune.compare(studied_run, other_run, out=other_run.path / "summary.json")


def test_compare_refuses_a_run_whose_initial_weights_saw_its_test_rows(studied_run, other_run, tmp_path):
    leaky_run = Run(shutil.copytree(studied_run.path, tmp_path / "run"))
    with patch("graphtune.tuner.search.warm_start.require_no_leakage"):  # which a search would not pass
        warm_start = WarmStart.from_run(other_run.path, "cgib", studied_run.read_shards())
    (leaky_run.path / "start.safetensors").write_bytes(warm_start.content)
    leaky_run.write_document("run", leaky_run.read_document("run") | {"init": "checksum"})
    with pytest.raises(InputError, match="cannot be compared: the --init run has learnt"):
        graphtune.compare(studied_run, leaky_run)
