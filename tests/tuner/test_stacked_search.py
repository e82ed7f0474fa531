"""Stacks and `--trial` in real trainings, on a synthetic table and without Ray."""

from unittest.mock import patch

import pytest

import graphtune
from graphtune import InputError
from graphtune.models.pairs.metadata import read_pair_model
from tests.samples import write_csv
from tests.tuner.in_process import search_in_process, use_in_process_worker

GRID = {"variant": "cgib", "lr": [1e-3, 5e-3], "beta": [1e-2, 1e-1]}
NETWORK = {"dim": 4, "layers": 1, "head_dim": 8, "fragments": 16, "optimiser": "adam"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The same search, by stack size."""
    directory = tmp_path_factory.mktemp("runs")
    options = {"space": "solvation", "data": write_csv(directory / "table.csv"), "learners": ["cgib"], "trials": 4}
    options |= {"set": GRID | NETWORK, "no_prune": True}
    with patch("graphtune.tuner.stages.finalization.finalize_run"):  # only its trial log is read
        single_run, _ = search_in_process(out=directory / "single", stack_size=1, **options)
    stacked_run, _ = search_in_process(out=directory / "stacked", stack_size=4, **options)
    return {1: single_run, 4: stacked_run}


def test_a_stack_gives_the_scores_of_single_trials(runs):
    single, stacked = (
        {trial.point_key: [epoch.val["rmse"] for epoch in trial.curve] for trial in runs[size].read_trial_log().trials}
        for size in (1, 4)
    )
    assert [len({trial.timestamps[0] for trial in runs[size].read_trial_log().trials}) for size in (1, 4)] == [4, 1]
    assert stacked == {key: pytest.approx(curve, rel=1e-5) for key, curve in single.items()}
    assert len({curve[-1] for curve in stacked.values()}) == 4


@pytest.mark.parametrize("command", ["refit", "evaluate"])
def test_refit_and_evaluate_train_the_requested_trial(runs, tmp_path, command):
    run = runs[4]
    arguments = (run, tmp_path / "model" if command == "refit" else 1)
    best_rate = run.summary["best"]["config"]["lr"]
    trial = next(trial for trial in run.read_trial_log().trials if trial.params["lr"] != best_rate)
    with use_in_process_worker() as worker:
        with pytest.raises(InputError, match=r"--trial 4: .* 0 to 3"):
            getattr(graphtune, command)(*arguments, trial=4, quiet=True)
        result = getattr(graphtune, command)(*arguments, trial=trial.number, quiet=True)
    configs = [training.config for training in worker.trials + worker.stage_trainings]
    assert {(config.lr, config.beta) for config in configs} == {(trial.params["lr"], trial.params["beta"])}
    if command == "refit":
        members = read_pair_model(result)[0].members
        assert {member.build_config({}).lr for member in members} == {trial.params["lr"]}
    else:
        assert result["trial"] == trial.number
