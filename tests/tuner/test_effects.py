"""Effects of settings, on synthetic scores."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from graphtune.models.epochs import EpochResult
from graphtune.models.family import get_family
from graphtune.search_spaces.schema import Range
from graphtune.tuner.parameter_space import ParameterSpace
from graphtune.tuner.search.additive_model import ErrorTerm, compute_max_contrast_p_value
from graphtune.tuner.search.effects import compare_with_winner, compute_effects, select_tied_trials
from graphtune.tuner.store.trial_log import TrialLog

BETAS = [1e-4, 1e-3, 1e-2]


def make_space(**distributions):
    return ParameterSpace(get_family("cgib").config_class, {}, distributions)


def add_point(trial_log, params, curves, status="completed"):
    for repeat, curve in enumerate(curves):
        trial = trial_log.start_trial(params, repeat)
        for epoch, score in enumerate(curve, 1):
            trial_log.record_epoch(trial, EpochResult(epoch, 1, 0, {}, {trial_log.metric: float(score)}), "")
        trial_log.end_trial(trial, status, "")


def make_beta_trials(scores, metric="rmse"):
    trial_log = TrialLog(None, metric)
    for beta, seed_scores in zip(BETAS, scores, strict=True):
        add_point(trial_log, {"beta": beta}, [[score] for score in seed_scores])
    return trial_log.trials


@pytest.mark.parametrize(("metric", "best_index"), [("rmse", 0), ("auroc", 2)])
def test_intervals_equal_tukeys_for_a_randomised_block_design(metric, best_index):
    scores = np.array([[0.50, 0.53, 0.49], [0.52, 0.51, 0.52], [0.58, 0.62, 0.55]])
    residuals = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    half_width = stats.studentized_range.ppf(0.95, 3, 4) * np.sqrt(np.sum(residuals**2) / 4 / 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("graphtune.tuner.search.additive_model.NOISE_RATIOS", np.array([1]))
        effect = compute_effects(make_beta_trials(scores, metric), make_space(beta=BETAS), metric)["beta"]
    expected = scores.mean(1) - scores[best_index].mean()
    half_widths = np.where(np.arange(3) == best_index, 0, half_width)
    assert effect.significant
    assert [value.difference for value in effect.values] == pytest.approx(expected)
    assert [value.lower for value in effect.values] == pytest.approx(expected - half_widths)
    assert [value.upper for value in effect.values] == pytest.approx(expected + half_widths)


@pytest.mark.parametrize("difference", [0.5, 2, 4])
def test_the_contrast_test_of_two_levels_equals_the_t_test(difference):
    unit_covariance = np.array([[0.5, 0.1], [0.1, 0.3]])
    p_value = compute_max_contrast_p_value(np.array([1, 1 + difference]), unit_covariance, np.eye(2), ErrorTerm(12, 6))
    assert p_value == pytest.approx(2 * stats.t.sf(difference / np.sqrt(2 * 0.6), 6), abs=0.01)


def test_a_longer_training_is_not_mistaken_for_an_effect():
    space, trial_log = make_space(beta=BETAS), TrialLog(None, "rmse")
    add_point(trial_log, {"beta": 1e-4}, [[2 + noise, 1, 0.5] for noise in (0, 0.1, 0.2)])
    add_point(trial_log, {"beta": 1e-3}, [[2.2], [2.0], [2.1]], "pruned")
    add_point(trial_log, {"beta": 1e-2}, [[2.1], [2.2], [2.0]], "pruned")
    effect = compute_effects(trial_log.trials, space, "rmse")["beta"]
    assert (effect.epoch, effect.significant) == (1, False)
    assert [value.difference for value in effect.values] == pytest.approx([0, 0, 0], abs=1e-9)


def test_too_few_trials_give_null_intervals_and_no_ties():
    trials, space = make_beta_trials([[0.5], [0.5001], [9]]), make_space(beta=BETAS)
    effects = compute_effects(trials, space, "rmse")
    assert (effects["beta"].epoch, effects["beta"].significant) == (None, False)
    assert [(value.value, value.lower) for value in effects["beta"].values] == [(beta, None) for beta in BETAS]
    assert compare_with_winner(trials, space, "rmse", effects).is_clear is None
    assert select_tied_trials(trials, space, "rmse") == trials[:1]
    assert select_tied_trials([], space, "rmse") == []


def test_tied_trials_are_the_best_repeats_of_the_points_within_noise():
    space = make_space(beta=BETAS)
    trials = make_beta_trials([[0.52, 0.50, 0.53], [0.51, 0.52, 0.49], [0.90, 0.92, 0.91]])
    assert [trial.number for trial in select_tied_trials(trials, space, "rmse")] == [5, 1]
    trials = make_beta_trials([[0.72, 0.70, 0.73], [0.51, 0.52, 0.49], [0.90, 0.92, 0.91]])
    assert compare_with_winner(trials, space, "rmse", {}).is_clear


def test_conditional_settings_and_follow_up_values_are_estimated():
    space = make_space(variant=["cgib", "cgib_cont"], lr=[1e-3, 5e-3], beta=BETAS, tau=[0.2, 1.0])
    trial_log, rng = TrialLog(None, "rmse"), np.random.default_rng(0)
    penalties = {("lr", 1e-3): 0.3, ("lr", 0.01): 0.1, ("variant", "cigin"): 0.2, ("tau", 0.2): 0.08}
    follow_ups = [{"variant": "cgib", "lr": 0.01, "beta": 1e-3}, {"variant": "cigin", "lr": 5e-3}]
    for params in (*space.grid_params, *follow_ups):
        mean = 1 + sum(penalties.get(item, 0) for item in params.items())
        add_point(trial_log, params, rng.normal(mean, 0.002, (3, 1)))
    differences = {
        name: {value.value: value.difference for value in effect.values}
        for name, effect in compute_effects(trial_log.trials, space, "rmse").items()
    }
    assert differences["lr"] == pytest.approx({1e-3: 0.3, 5e-3: 0, 0.01: 0.1}, abs=0.01)
    assert differences["variant"] == pytest.approx({"cgib": 0, "cgib_cont": 0.04, "cigin": 0.2}, abs=0.01)
    assert differences["tau"] == pytest.approx({0.2: 0.08, 1.0: 0}, abs=0.01)


def test_a_confounded_value_has_no_estimate():
    space = make_space(lr=[1e-4, 1e-3, 5e-3], beta=BETAS)
    trial_log, rng = TrialLog(None, "rmse"), np.random.default_rng(0)
    for lr, beta in (*product([1e-3, 5e-3], BETAS[1:]), (1e-4, 1e-4)):
        add_point(trial_log, {"lr": lr, "beta": beta}, rng.normal(9 if lr == 1e-4 else 1, 0.01, (3, 1)))
    effect = compute_effects(trial_log.trials, space, "rmse")["beta"]
    assert [value.difference is None for value in effect.values] == [True, False, False]


def test_a_range_is_binned():
    space, trial_log = make_space(beta=Range(low=0.0, high=0.9)), TrialLog(None, "rmse")
    for step in range(9):
        add_point(trial_log, {"beta": step / 10}, [[1 + step / 10]])
    effect = compute_effects(trial_log.trials, space, "rmse")["beta"]
    assert [(value.value, value.bin) for value in effect.values] == [
        (0.1, (0, 0.2)),
        (0.4, (0.3, 0.5)),
        (0.7, (0.6, 0.8)),
    ]
    assert [value.difference for value in effect.values] == pytest.approx([0, 0.3, 0.6], abs=0.01)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=6, max_size=6), st.integers(1, 3), st.floats(0.1, 100))
def test_equal_scores_are_never_significant(epoch_counts, repeat_count, score):
    space, trial_log = make_space(lr=[1e-3, 5e-3], beta=BETAS), TrialLog(None, "rmse")
    for params, epoch_count in zip(space.grid_params, epoch_counts, strict=True):
        status = {0: "failed", 3: "completed"}.get(epoch_count, "pruned")
        add_point(trial_log, params, [[score] * epoch_count] * repeat_count, status)
    effects = compute_effects(trial_log.trials, space, "rmse")
    assert not any(effect.significant for effect in effects.values())
    assert not compare_with_winner(trial_log.trials, space, "rmse", effects).is_clear


@pytest.mark.parametrize(("rival_score", "expected"), [(0.9, None), (0.5001, False)])
def test_early_noise_of_one_seed_shows_a_tie_but_not_a_clear_lead(rival_score, expected):
    betas, trial_log = [10.0**-exponent for exponent in range(8)], TrialLog(None, "rmse")
    for index, beta in enumerate(betas):
        curve = [1 + index % 3 / 100, *[[0.5], [rival_score], []][min(index, 2)]]
        add_point(trial_log, {"beta": beta}, [curve], "completed" if index < 2 else "pruned")
    assert compare_with_winner(trial_log.trials, make_space(beta=betas), "rmse", {}).is_clear is expected
