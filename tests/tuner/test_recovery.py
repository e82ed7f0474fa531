"""Damaged and outdated runs, and warm starts, from a frozen run. Nothing here trains."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from graphtune import InputError
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.epochs import EpochResult
from graphtune.tuner.cli.commands import main
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs
from graphtune.tuner.search.resumption import select_resume_shards
from graphtune.tuner.store.run_directory import Run
from tests.samples import SOLUTES, compute_energy, make_shards, read_csv, write_csv

FIXTURE_ARCHIVE = Path(__file__).parents[1] / "fixtures" / "0.2.0" / "cgib.tar.xz"
RUN = Run(Path("run"))


@pytest.fixture(autouse=True)
def search_arguments(tmp_path, monkeypatch):
    with tarfile.open(FIXTURE_ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("commands.json").read_text())["search"]


def truncate_file(path):
    Path(path).write_bytes(Path(path).read_bytes()[:200])


def read_weights():
    return {
        name: array.tolist() for name, array in safetensors.numpy.load_file("run/model/weights.safetensors").items()
    }


@pytest.mark.parametrize("name", ["model/weights.safetensors", "assessment.json"])
def test_repeating_the_search_rebuilds_what_is_damaged(search_arguments, name):
    original_weights, best = read_weights(), RUN.summary["best"]
    truncate_file(f"run/{name}")
    assert main(search_arguments) == 0
    assert read_weights() == original_weights
    assert {name: RUN.summary["best"]["test"][name] for name in best["test"]} == pytest.approx(best["test"], rel=1e-4)


def test_a_damaged_model_with_damaged_checkpoints_is_an_error(search_arguments, capsys):
    for path in ("run/model/weights.safetensors", *Path("run/checkpoints").iterdir()):
        truncate_file(path)
    assert main(search_arguments) == 1
    assert "missing or damaged" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["report", "evaluate"])
@pytest.mark.parametrize("name", ["ledger.jsonl", "run.json", "assessment.json"])
@pytest.mark.parametrize("content", [None, "", '{"format": 1}\n', "[]\n"])
def test_a_damaged_record_is_named(command, name, content, capsys):
    path = Path("run", name)
    if content is None:
        truncate_file(path)
    else:
        path.write_text(content)
    assert main([command, "run"]) == 2
    assert name in capsys.readouterr().err


def test_a_finalized_trial_stays_selected_when_another_trial_scored_better(search_arguments):
    trial_log, summary, original_weights = RUN.read_trial_log(), RUN.summary, read_weights()
    trial_log.record_epoch(
        better_trial := trial_log.start_trial(trial_log.trials[0].params),
        EpochResult(1, 1, 0.1, {}, {"rmse": 1e-3}),
        "n",
    )
    trial_log.end_trial(better_trial, "pruned", "behind at a rung")
    RUN.checkpoints.save_weights(1, {better_trial.number: Path("run/model/weights.safetensors").read_bytes()})
    RUN.write_document("summary", summary | {"epochs_spent": summary["epochs_spent"] + 1})
    truncate_file("run/model/weights.safetensors")
    assert main(search_arguments) == 0
    assert (RUN.summary["best"]["trial"], read_weights()) == (summary["best"]["trial"], original_weights)


def test_an_edited_target_is_other_data(search_arguments, capsys):
    rows = read_csv(Path("data.csv"))
    cells = [list(row.values()) for row in rows]
    cells[3][2] = "1.2345"
    write_csv(Path("data.csv"), cells, list(rows[0]))
    assert main(search_arguments) == 2
    assert "different data" in capsys.readouterr().err


def test_a_run_keeps_its_cold_split_only_for_the_same_rows():
    rows = [[a, b, compute_energy(a, b)] for a in SOLUTES for b in SOLUTES]
    original_shards = make_shards(write_csv(Path("t.csv"), rows), split="cold-both")
    original_shards.write_directory(Path("run/shards"))
    stored = RUN.read_manifest().model_copy(update={"data": original_shards.metadata})
    resplit = make_shards(Path("t.csv"), split="cold-both", seed=1)
    assert set(Pairs.from_shards(original_shards).row) != set(Pairs.from_shards(resplit).row)
    assert select_resume_shards(RUN, stored, resplit).metadata == original_shards.metadata
    for other in (
        make_shards(Path("t.csv"), split="cold"),
        make_shards(write_csv(Path("u.csv"), [[a, b, y + 1] for a, b, y in rows]), split="cold-both"),
    ):
        assert select_resume_shards(RUN, stored, other) is other


def test_init_refuses_a_run_that_trained_on_held_out_molecules_in_other_pairs():
    train_pairs = Pairs.from_shards(RUN.read_shards()).select_split("train")
    train_molecules = [train_pairs.names[i] for i in np.unique(train_pairs.first)]
    solvents = ["FC(F)(F)" + "C" * length for length in range(1, 5)]

    def make_options(solutes):
        rows = [[a, b, len(a) + len(b)] for a in solutes for b in solvents]
        return SearchOptions("solvation", data=write_csv(Path("t.csv"), rows), split="cold", init="run", out="later")

    assert SearchInputs.from_options(replace(make_options(train_molecules), split="random")).warm_start
    with pytest.raises(InputError, match=r"molecules held out here as unseen.*this run's `prepare --export`"):
        SearchInputs.from_options(make_options(train_molecules))
    unseen_options = make_options(["Br" + "C" * length + "I" for length in range(1, 21)])
    warm_start = SearchInputs.from_options(unseen_options).warm_start
    # A run that began from weights with no record of the molecules.
    RUN.write_document("run", RUN.read_document("run") | {"init": warm_start.checksum})
    safetensors.numpy.save_file({"seen": np.zeros(1, np.int64)}, "run/start.safetensors")
    assert SearchInputs.from_options(replace(unseen_options, split="random")).warm_start
    with pytest.raises(InputError, match="no record of the molecules"):
        SearchInputs.from_options(unseen_options)
