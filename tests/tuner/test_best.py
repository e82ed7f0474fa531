"""The `best` preset, `--init`, and runs from earlier releases."""

import json
import shutil

import numpy as np
import pytest

import graphtune
from graphtune import InputError
from graphtune.datasets.pairs.data import Pairs
from graphtune.tuner.search import plan
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.resources import Node
from tests.samples import ROWS, read_csv, write_csv
from tests.tuner.in_process import use_in_process_worker
from tests.tuner.processes import UNBLENDED_SPACE

SPACE = """
extends: solvation
presets:
  best:
    grid: {dim: {low: 4, high: 16}, head_dim: [8], fragments: [0, 64]}
    finals: {top: 2, repeats: 1}
    blend: null
"""


@pytest.fixture(scope="module", autouse=True)
def train_in_process():
    with use_in_process_worker():
        yield


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    directory = tmp_path_factory.mktemp("best")
    (directory / "space.yaml").write_text(SPACE)
    source, excluded_table = (
        write_csv(directory / "t.csv"),
        write_csv(directory / "later.csv", [[b, a, y] for a, b, y in ROWS[::3]]),
    )
    return {"space": directory / "space.yaml", "data": source, "exclude": excluded_table, "epochs": 3, "quiet": True}


@pytest.fixture(scope="module")
def run(options):
    return graphtune.search(**options, preset="best", trials=3, no_prune=True, out=options["data"].with_name("run"))


def test_the_finalists_train_again_and_the_tied_ones_become_the_saved_model(run):
    summary, model = run.summary, graphtune.load(run)
    finalists, best = summary["finalists"], summary["best"]
    assert len(read_csv(run.path / "trials.csv")) == 3
    assert [len(set(entry["scores"])) for entry in finalists] == [6, 6]  # the search, a seed and four folds
    assert best["trial"] == min(finalists, key=lambda entry: np.mean(entry["scores"]))["trial"]
    assert len(model.ensemble.members) == best["networks"] == 2 * sum(entry["tied"] for entry in finalists)
    for split in ("val", "test"):
        pairs = Pairs.from_shards(run.read_shards()).select_split(split)
        predictions = model.predict_details([ROWS[row - 2][:2] for row in pairs.row])
        assert np.sqrt(np.mean((predictions["prediction"] - pairs.target) ** 2)) == pytest.approx(
            best[split]["rmse"], rel=1e-4
        )
    assert set(summary["baselines"]) == {"mean", "fingerprint"}
    assert "Finalists" in (run.path / "report.html").read_text()


def test_the_same_command_trains_nothing_more(run, options, tmp_path):
    out = shutil.copytree(run.path, tmp_path / "run")
    resumed_run = graphtune.search(**options, preset="best", trials=3, no_prune=True, out=out)
    assert {name: resumed_run.summary[name] for name in ("best", "epochs_spent")}.items() <= run.summary.items()


def test_finals_that_exceed_the_time_budget_are_reported_as_skipped(run, options, tmp_path, capsys):
    out = shutil.copytree(run.path, tmp_path / "run", ignore=shutil.ignore_patterns("finals", "summary.json"))
    graphtune.search(**options | {"quiet": False}, preset="best", time_budget=1, no_prune=True, out=out)
    assert "skipped, since too little of --time-budget was left" in capsys.readouterr().out


def test_a_run_from_a_release_with_other_presets_resumes_with_its_stored_settings(run, options, tmp_path):
    out = shutil.copytree(run.path, tmp_path / "run")
    manifest = json.loads((out / "run.json").read_text())
    manifest["settings"]["clip"] = 3.0
    (out / "run.json").write_text(json.dumps(manifest))
    request = {**options, "preset": "best", "no_prune": True, "out": out}
    with pytest.raises(InputError, match="different clip"):
        plan.SearchInputs.from_options(SearchOptions(**request))
    del manifest["edition"]
    (out / "run.json").write_text(json.dumps(manifest))
    resumed = plan.SearchInputs.from_options(SearchOptions(**request)).build_plan([Node(1, 0)])
    assert resumed.manifest.settings["clip"] == 3
    assert "keeps its own clip" in str(resumed.build_fields("here"))
    with pytest.raises(InputError, match="different"):
        plan.SearchInputs.from_options(SearchOptions(**request, set={"lr": 0.1}))


def test_init_refuses_a_run_that_has_seen_the_held_out_pairs(run, tmp_path):
    table = write_csv(tmp_path / "subset.csv", ROWS[1::3][:30])  # too few of the run's pairs to inherit its splits
    with pytest.raises(InputError, match="--exclude"):
        graphtune.search("solvation", data=table, init=run, dry_run=True, out=tmp_path / "run")


def test_init_begins_from_the_weights_of_a_run_that_excluded_them(run, tmp_path):
    table, frozen_settings = write_csv(tmp_path / "later.csv", ROWS[::3]), {"lr": 1e-12}
    warm_run = graphtune.search(
        UNBLENDED_SPACE, data=table, init=run, trials=1, epochs=1, set=frozen_settings, out=tmp_path / "run"
    )
    before, after = (
        dict(graphtune.load(source_run).ensemble.members[0].named_parameters()) for source_run in (run, warm_run)
    )
    for name in ("head.mlp.0.weight", "roles.1.encoder.join.weight"):
        np.testing.assert_allclose(after[name].detach(), before[name].detach(), atol=1e-6)
