"""Ranges, the time budget and the choice among finalists, with synthetic scores in place of training."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphtune import InputError
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.epochs import EpochResult
from graphtune.search_spaces.schema import DatasetEntry, FinalsConfig, Preset
from graphtune.tuner.parameter_space import build_parameter_space
from graphtune.tuner.search.budget import TimeBudget
from graphtune.tuner.search.finals import select_winner
from graphtune.tuner.search.sampler import Sampler
from graphtune.tuner.store.selection import get_retained_trial_numbers
from graphtune.tuner.store.trial_log import TrialLog


def add_completed_trial(trial_log, params, score, seconds=1.0):
    trial = trial_log.start_trial(params)
    trial_log.record_epoch(trial, EpochResult(1, seconds, 0.1, {}, {trial_log.metric: score}, "last epoch"), "n")
    trial_log.end_trial(trial, "completed", "last epoch")


def make_parameter_space(axes, **settings):
    return build_parameter_space(CgibConfig, {}, Preset(grid=axes, settings=settings), DatasetEntry(), "best", {}, 1000)


def sample_params(parameter_space, count, compute_score, seed=0):
    trial_log, sampler = TrialLog(None, "auroc"), Sampler(parameter_space, [], seed)
    for _ in range(count):
        add_completed_trial(trial_log, params := sampler.propose_params(trial_log.trials), compute_score(params))
    return [trial.params for trial in trial_log.trials]


def test_a_settings_own_limit_is_not_an_edge_of_the_grid():
    parameter_space = make_parameter_space({"radius": [0, 1, 2], "layers": [1, 2, 3]}, fragments=64)
    assert parameter_space.find_boundary_params({"radius": 2, "layers": 3}) == ["layers"]


def test_ranges_are_searched_within_their_bounds_and_only_where_their_condition_holds():
    axes = {
        "lr": {"low": "1e-6", "high": 1, "log": True},
        "dim": {"low": 8, "high": 64},
        "encoder": ["gin", "mpnn"],
        "clip": {"over": {"low": 0, "high": 5}, "when": {"encoder": "mpnn"}},
    }
    parameter_space = make_parameter_space(axes, clip=7)
    sampled_params = sample_params(parameter_space, 40, lambda params: -abs(math.log10(params["lr"]) + 4))

    assert all(
        1e-6 <= params["lr"] <= 1 and type(params["dim"]) is int and 8 <= params["dim"] <= 64
        for params in sampled_params
    )
    assert all(("clip" in params) == (params["encoder"] == "mpnn") for params in sampled_params)
    assert {parameter_space.build_config(params).clip for params in sampled_params if params["encoder"] == "gin"} == {7}
    assert any(params.get("clip", 0) % 1 for params in sampled_params)
    # A uniform draw would be 1.7 decades off.
    assert sum(abs(math.log10(params["lr"]) + 4) for params in sampled_params[20:]) / 20 < 1


@pytest.mark.parametrize("log", [False, True])
def test_a_range_of_integers_is_enumerated_without_a_repeat(log):
    parameter_space = make_parameter_space({"dim": {"low": 8, "high": 19, "log": log}, "layers": [1, 2]})
    sampled_params = sample_params(parameter_space, parameter_space.size, lambda params: params["dim"])
    assert sorted((params["dim"], params["layers"]) for params in sampled_params) == [
        (d, n) for d in range(8, 20) for n in (1, 2)
    ]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"dropout": {"low": 0, "high": 2}}, "dropout cannot be"),
        ({"dim": {"low": 2.5, "high": 9}}, "dim cannot be"),
        ({"dim": {"over": [8, 9], "when": {"encodr": "gin"}}}, 'Did you mean "encoder"'),
    ],
)
def test_a_bad_range_or_condition_is_named(axes, message):
    with pytest.raises(InputError, match=message):
        make_parameter_space(axes)


def run_finals(*rows, metric="rmse", folds=()):
    search, rerun_log = TrialLog(None, metric), TrialLog(None, metric)
    for number, (first, *later) in enumerate(rows):
        add_completed_trial(search, {"index": number}, first)
        for round_number, score in enumerate(later, 1):
            add_completed_trial(
                rerun_log,
                {"trial": number, "round": round_number} | ({"fold": 0} if round_number in folds else {}),
                score,
            )
    return select_winner(search.trials, rerun_log, FinalsConfig(top=len(rows)))


def test_the_best_mean_beats_the_best_single_score_and_only_ties_join_the_ensemble():
    result = run_finals([0.48, 0.54, 0.53], [0.50, 0.50, 0.51], [0.70, 0.71, 0.70])
    assert [(finalist.trial, finalist.tied) for finalist in result.finalists] == [
        (1, True),
        (0, True),
        (2, False),
    ]
    assert result.finalists[0].mean == pytest.approx(1.51 / 3)
    assert [member.trial.number for member in result.members] == [1, 1, 1, 0, 0, 0]


def test_a_fold_effect_is_not_noise_and_fold_networks_are_not_members():
    result = run_finals([0.50, 2.50, 0.51], [0.60, 2.61, 0.60], folds=[1])
    assert [finalist.tied for finalist in result.finalists] == [True, False]
    assert [member.result.best_epoch.val["rmse"] for member in result.members] == [0.50, 0.51]


def test_an_incomplete_round_is_ignored_for_all_finalists():
    result = run_finals([0.9, 0.9, 0.5], [0.8, 0.8], metric="auroc")
    assert (result.trial.number, result.finalists[0].scores) == (0, [0.9, 0.9])


@given(st.lists(st.sampled_from([0.7, 0.8, 0.81, 0.9]), min_size=1, max_size=9))
def test_no_finalists_weights_were_ever_dropped(scores):
    trial_log, retained_numbers = TrialLog(None, "auroc"), set()
    for number, score in enumerate(scores):
        add_completed_trial(trial_log, {"index": number}, score)
        retained_numbers = (retained_numbers | {number}) & get_retained_trial_numbers(trial_log.trials, 3)
    assert sorted(scores[number] for number in retained_numbers) == sorted(scores)[-3:]


def test_the_budget_keeps_time_for_the_finals_and_starts_nothing_that_cannot_end():
    trial_log = TrialLog(None, "auroc")
    add_completed_trial(trial_log, {}, 0.9, seconds=100)
    search, finals = TimeBudget(trial_log, 1000, pending_rounds=3), TimeBudget(trial_log, 1000)
    assert finals.deadline - search.deadline >= 300
    assert finals.deadline < 1000
    trial_log.recorded_seconds = search.deadline - 99
    assert (search.can_start_trial, search.is_exhausted, finals.can_start_trial) == (False, False, True)
