"""Runs and models that earlier releases wrote open whole (tests/fixtures/README.md)."""

import json
import math
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import pytest
from rdkit import Chem

import graphtune
from graphtune.datasets.graphs import molecules
from graphtune.tuner.cli.commands import main
from tests.samples import read_csv
from tests.tuner.in_process import use_in_process_worker

FIXTURES = Path(__file__).parent / "fixtures"
UNFINISHED = ["0.1.0/unfinished", "0.2.0/unfinished"]
GATED = ["0.1.0/cgib", "0.2.0/cgib", "0.2.0/negatives"]
BLENDS = ["0.3.0/blend", "0.3.0/mixture", "0.3.0/targets", "0.3.0/single"]
MOLECULE_RUNS = [*GATED, "0.2.0/ensemble", "0.2.0/esan", "0.2.0/adapter", *BLENDS]
GRAPH_RUNS = ["0.2.0/graphs", "0.2.0/rest", "0.2.0/prodigy"]
FINISHED = MOLECULE_RUNS + GRAPH_RUNS


@pytest.fixture
def commands(request, tmp_path, monkeypatch):
    """Unpack a frozen run into the working directory, and return the commands that made it."""
    with tarfile.open(FIXTURES / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("commands.json").read_text())


@pytest.fixture
def new_stereo_perception():
    before = Chem.GetUseLegacyStereoPerception()
    Chem.SetUseLegacyStereoPerception(False)
    yield
    Chem.SetUseLegacyStereoPerception(before)


def parametrize_runs(names):
    return pytest.mark.parametrize("commands", names, indirect=True)


def is_equal_cell(actual, expected):
    """Text must be equal, and numbers equal but for the rounding of another processor."""
    try:
        return math.isclose(float(actual), float(expected), rel_tol=1e-5, abs_tol=2e-6)
    except ValueError:
        return actual == expected


def assert_stored_predictions(commands):
    assert main([*commands["predict"], "--out", "actual.csv"]) == 0
    for expected, actual in zip(read_csv(Path("predictions.csv")), read_csv(Path("actual.csv")), strict=True):
        assert bool(actual["error"]) == bool(expected.pop("error"))  # its wording may improve
        if actual["error"]:
            expected.pop("warning", None)  # there is no prediction to warn of
        assert all(is_equal_cell(actual[column], expected[column]) for column in expected), (
            f"{expected} became {actual}"
        )


def read_model_files():
    return {path.name: path.read_bytes() for path in Path("run/model").iterdir()}


def read_trial_log():
    return [json.loads(line) for line in Path("run/ledger.jsonl").read_text().splitlines()]


@parametrize_runs([*FINISHED, *UNFINISHED, "0.3.0/unfinished_folds"])
def test_a_model_predicts_as_it_did(commands):
    assert_stored_predictions(commands)


@parametrize_runs(MOLECULE_RUNS)
@pytest.mark.usefixtures("new_stereo_perception")
def test_a_model_predicts_as_it_did_under_the_new_stereo_perception(commands):
    assert_stored_predictions(commands)


@parametrize_runs(GATED)
def test_a_gated_model_loads_and_explains_in_python_and_from_the_command(commands):
    row = read_csv(Path("predictions.csv"))[0]
    pair = list(row.values())[:2]
    assert graphtune.load("run").predict([pair])[0] == pytest.approx(float(row["prediction"]), abs=1e-5)
    assert main(["explain", "run", *pair, "--out", "atoms.svg"]) == 0
    assert ElementTree.parse("atoms.svg").getroot().tag.endswith("svg")


@parametrize_runs(FINISHED)
def test_the_report_gives_the_stored_test_score(commands):
    summary = json.loads(Path("run/summary.json").read_text())
    assert f"{summary['best']['test'][summary['metric']]:.3f}" in graphtune.report("run").read_text()


@parametrize_runs(FINISHED)
def test_repeating_a_finished_search_trains_nothing_and_keeps_the_model(commands):
    model, records = read_model_files(), read_trial_log()
    assert main(commands["search"]) == 0
    assert read_model_files() == model
    assert {record["event"] for record in read_trial_log()[len(records) :]} <= {"tick"}
    assert_stored_predictions(commands)


@parametrize_runs(UNFINISHED)
def test_an_unfinished_search_resumes_without_repeating_an_epoch(commands):
    before = read_trial_log()
    with use_in_process_worker():
        assert main(commands["search"]) == 0
    after = read_trial_log()
    assert after[: len(before)] == before
    epochs = [(record["trial"], record["report"]["epoch"]) for record in after if record["event"] == "epoch"]
    assert epochs == [(trial, epoch) for trial in (0, 1) for epoch in range(1, 13)]
    assert [row["status"] for row in read_csv(Path("run/trials.csv"))] == ["completed", "completed"]
    assert json.loads(Path("run/summary.json").read_text())["status"] == "complete"
    assert main([*commands["predict"], "--out", "actual.csv"]) == 0


@parametrize_runs(["0.3.0/unfinished_folds"])
def test_a_search_interrupted_during_the_folds_resumes_with_its_featuriser(commands):
    log_path = Path("run/folds/ledger.jsonl")
    original_log = log_path.read_text()
    with use_in_process_worker():
        assert main(commands["search"]) == 0
    assert log_path.read_text().startswith(original_log)
    metadata = graphtune.load("run").metadata
    assert (metadata.folds, metadata.spec.features.version) == (5, 2)


@parametrize_runs(["0.2.0/esan", "0.2.0/adapter", "0.3.0/blend"])
def test_a_model_is_refused_if_rdkit_computes_other_features(commands, monkeypatch, capsys):
    monkeypatch.setattr(molecules, "compute_probe_checksum", lambda *arguments: "other")
    for arguments in ([*commands["predict"], "--out", "actual.csv"], commands["search"]):
        assert main(arguments) == 2
        assert "pip install rdkit==2026.09.3" in capsys.readouterr().err
