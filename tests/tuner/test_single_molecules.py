"""A table of single molecules goes through the same stages and commands as one of pairs."""

import shutil

import numpy as np
import pytest

import graphtune
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.shards import Shards
from graphtune.tuner.cli.commands import main
from tests.samples import write_csv
from tests.tuner.in_process import search_in_process, use_in_process_worker

ROWS = [["C" * n + end, n / 4 + (end == "O")] for n in range(1, 21) for end in ("O", "N", "F", "S", "Cl")]
SPACE = """
extends: esan
presets:
  quick: {blend: {folds: 2}, settings: {dim: 8, layers: 1}}
learners:
  descriptors: {members: 1, grid: {width: [16]}}
  fingerprint: {members: 1, grid: {width: [16]}}
  boosting: {settings: {trees: 100}, grid: {lr: [0.2], leaf_rows: [2]}}
"""


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    directory = tmp_path_factory.mktemp("singles")
    (directory / "small.yaml").write_text(SPACE)
    return {"space": directory / "small.yaml", "data": write_csv(directory / "t.csv", ROWS, ["smiles", "y"])}


@pytest.fixture(scope="module")
def search_result(options):
    return search_in_process(**options, out=options["data"].with_name("run"))


def test_the_model_is_a_blend_that_weights_the_best_cross_validated_learner_highest(search_result):
    summary = search_result[0].summary
    assert list(summary["learners"]) == ["esan", "descriptors", "fingerprint", "boosting"]
    (novelty,), learners = summary["cv"], summary["learners"].values()
    best = min(learners, key=lambda learner: learner["cv"][novelty]["rmse"])
    assert best["weights"][novelty] == max(learner["weights"][novelty] for learner in learners) > 0.25


def test_a_prediction_has_an_interval_and_says_whether_its_molecule_is_new(search_result):
    predictions = graphtune.load(search_result[0]).predict_details([*(row[0] for row in ROWS[:10]), "c1ccccc1Br"])
    assert predictions["novelty"][-1] != max(predictions["novelty"], key=predictions["novelty"].count)
    assert predictions["lower"][-1] < predictions["prediction"][-1] < predictions["upper"][-1]
    assert "not seen in training" in predictions["warning"][-1]


def test_the_plain_network_trains_once_on_a_worker_and_is_a_baseline(search_result, options, tmp_path):
    run, worker = search_result
    (plain,) = [training for training in worker.stage_trainings if "baseline" in training.params]
    assert (plain.config.variant, "plain GNN" in run.summary["baselines"]) == ("plain", True)
    resumed_run, worker = search_in_process(**options, out=shutil.copytree(run.path, tmp_path / "run"))
    assert (worker.trials, worker.stage_trainings, resumed_run.summary["baselines"]) == (
        [],
        [],
        run.summary["baselines"],
    )


def test_a_damaged_summary_is_rebuilt_with_no_training(search_result, options, tmp_path):
    copy = shutil.copytree(search_result[0].path, tmp_path / "run")
    (copy / "summary.json").write_text("{")
    resumed_run, worker = search_in_process(**options, out=copy)
    assert (worker.trials, worker.stage_trainings, resumed_run.summary["best"]) == (
        [],
        [],
        search_result[0].summary["best"],
    )


def test_the_model_is_scored_explained_and_refitted(search_result, options, tmp_path):
    run, (molecules, targets) = search_result[0], zip(*ROWS, strict=True)
    errors = graphtune.load(run).predict(molecules) - np.array(targets)
    assert graphtune.score(run, options["data"])["scores"]["rmse"] == pytest.approx(np.mean(errors**2) ** 0.5)
    assert main(["explain", str(run.path), "CCCCO", "--out", str(tmp_path / "x.svg")]) == 0
    assert "<svg" in (tmp_path / "x.svg").read_text()
    with use_in_process_worker() as worker:
        graphtune.refit(run, tmp_path / "final")
    assert {len(training.shards.tables["examples"]) >= len(ROWS) for training in worker.stage_trainings} == {True}


def test_conditions_and_weights_are_read_in_training_and_prediction(tmp_path):
    rows = [[smiles, kelvin, 1 + (kelvin > 300), y + kelvin / 10] for smiles, y in ROWS for kelvin in (280, 340)]
    path = write_csv(tmp_path / "t.csv", rows, ["smiles", "T", "w", "y"])
    with pytest.raises(graphtune.InputError, match="--extra T"):
        graphtune.prepare("esan", data=path, target="y")
    (tmp_path / "small.yaml").write_text(SPACE)
    run, _ = search_in_process(
        space=tmp_path / "small.yaml", data=path, extra="T", weight="w", learners=["boosting"], out=tmp_path / "run"
    )
    pairs = Pairs.from_shards(Shards.from_directory(run.path / "shards"))
    assert dict(zip(pairs.extra[:, 0], pairs.weight, strict=True)) == pytest.approx({280: 2 / 3, 340: 4 / 3})
    assert not set(pairs.select_split("test").first) & set(pairs.select_split("train").first)
    model = graphtune.load(run)
    cold, warm = model.predict([("CCCCO", 280), ("CCCCO", 340)])
    assert warm - cold == pytest.approx(6, abs=1)
    assert graphtune.score(run, path)["scores"]["rmse"] < 1
    with pytest.raises(graphtune.InputError, match=r"\(molecule, T\)"):
        model.predict(["CCCCO"])
