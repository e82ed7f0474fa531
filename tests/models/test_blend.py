"""Mixed folds, and weights and calibrations for synthetic outputs whose right answer is known."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

import graphtune
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.folds import build_fold_shards
from graphtune.datasets.pairs.novelty import NO_ROLE, compute_held_out_novelty
from graphtune.models.pairs.blend import blend_outputs
from graphtune.models.pairs.fitting import HeldOutPredictions, fit_calibrations
from tests.samples import SOLUTES, compute_energy, make_pairs, make_shards, save_model, write_csv

KNOWN, ONE_NEW, ALL_NEW = range(3)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    directory = tmp_path_factory.mktemp("folds")
    square = [[a, b, compute_energy(a, b), t] for i, a in enumerate(SOLUTES) for b in SOLUTES[:i:2] for t in (280, 300)]
    in_water = [
        [a, b, compute_energy(a, b)] for i, a in enumerate(SOLUTES[2:]) for b in ("O", f"{'C' * (i % 11 + 1)}F")
    ]
    repeated = write_csv(directory / "square.csv", square, ["solute", "solvent", "y", "T"])
    return {
        "ordered": make_shards(repeated, extra=("T",)),
        "unordered": make_shards(repeated, extra=("T",), ordered=False),
        "in water": make_shards(write_csv(directory / "water.csv", in_water)),
    }


def list_pair_names(pairs):
    return [(pairs.names[a], pairs.names[b]) for a, b in zip(pairs.first, pairs.second, strict=True)]


@given(st.sampled_from(["ordered", "unordered"]), st.integers(2, 6), st.integers(0, 999))
def test_folds_hold_out_whole_molecules_and_whole_pairs_and_no_test_row(tables, table, count, seed):
    whole, folds = (
        Pairs.from_shards(tables[table]),
        [Pairs.from_shards(shards) for shards in build_fold_shards(tables[table], count, seed)],
    )
    non_test, new_in_any = {*whole.select_split("train").row, *whole.select_split("val").row}, set()
    novelties = set()
    for fold in folds:
        train, val = fold.select_split("train"), fold.select_split("val")
        assert sorted([*train.row, *val.row]) == sorted(non_test)
        assert not set(list_pair_names(train)) & set(list_pair_names(val))
        trained = {name for pair in list_pair_names(train) for name in pair}
        new = [[name for name in pair if name not in trained] for pair in list_pair_names(val)]
        by_role = (
            [set(column) for column in zip(*list_pair_names(train), strict=True)]
            if table == "ordered"
            else [trained] * 2
        )
        expected_levels = [
            (first not in by_role[0]) + (second not in by_role[1]) for first, second in list_pair_names(val)
        ]
        assert compute_held_out_novelty(train, val).tolist() == expected_levels
        novelties.update(expected_levels)
        new_in_any.update(*new)
    assert (len(folds), novelties) == (count, {KNOWN, ONE_NEW, ALL_NEW})
    assert new_in_any == {name for pair in list_pair_names(folds[0]) for name in pair}


@given(st.integers(0, 999))
def test_a_solvent_of_half_the_rows_is_never_held_out(tables, seed):
    for shards in build_fold_shards(tables["in water"], 5, seed):
        assert "O" in {solvent for _, solvent in list_pair_names(Pairs.from_shards(shards).select_split("train"))}


@pytest.fixture(scope="module")
def make_held_out(tmp_path_factory):
    """Gives held-out rows with these targets and outputs. Each is a unit of its own, unless `units` says otherwise."""
    pairs = make_pairs(write_csv(tmp_path_factory.mktemp("blend") / "t.csv"))

    def build_predictions(target, novelty, outputs, units=None, new_role=NO_ROLE, **spec):
        zeros, units = np.zeros(len(target), int), np.arange(len(target)) if units is None else units
        rows = replace(pairs.select_rows(zeros), target=target.astype(float), spec=pairs.spec.model_copy(update=spec))
        unit_pairs, similarity = np.column_stack([units, units]), np.full(len(target), np.nan)
        stacked = np.stack(list(outputs.values()))
        levels, counts = novelty + zeros, np.array([[9, 9]])
        return HeldOutPredictions(
            rows, zeros, levels, new_role + zeros, unit_pairs, similarity, counts, list(outputs), stacked
        )

    return build_predictions


def make_noisy_outputs(counts, deviations, seed=0):
    """Targets, novelties, and for each learner outputs with its own deviation per novelty."""
    rng, novelty = np.random.default_rng(seed), np.repeat(range(3), counts)
    target = rng.normal(0, 3, len(novelty))
    return (
        target,
        novelty,
        {
            name: rng.normal(target, np.array(level_deviations)[novelty])
            for name, level_deviations in deviations.items()
        },
    )


def test_weights_are_inverse_variances_and_intervals_hold_nine_tenths_of_fresh_rows_of_each_novelty(make_held_out):
    deviations = {"a": [1, 2, 3], "b": [2, 2, 1]}
    calibrations = fit_calibrations(make_held_out(*make_noisy_outputs([5000] * 3, deviations)))
    assert [calibration.weights["a"] for calibration in calibrations] == pytest.approx([4 / 5, 1 / 2, 1 / 10], abs=0.02)
    target, novelty, outputs = make_noisy_outputs([5000] * 3, deviations, seed=1)
    output, margin = blend_outputs(calibrations, ["a", "b"], np.stack(list(outputs.values())), novelty)
    assert (abs(output - target) <= margin).reshape(3, -1).mean(1) == pytest.approx([0.9] * 3, abs=0.02)


def test_weights_stay_near_equal_where_molecules_are_few_and_are_never_negative(make_held_out):
    target, novelty, outputs = make_noisy_outputs([0, 2000, 0], {"good": [1] * 3})
    outputs["bad"] = target + 3 * (outputs["good"] - target)  # a negative weight would cancel the error
    many, few = (make_held_out(target, novelty, outputs, np.arange(2000) % units) for units in (2000, 20))
    assert 0 <= fit_calibrations(many)[ONE_NEW].weights["bad"] < 0.01
    assert fit_calibrations(few)[ONE_NEW].weights["bad"] == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("counts", "deviations"),
    [
        ([3000, 3000, 3000], [1, 3, 9]),
        ([12, 3000, 3000], [3, 3, 9]),
        ([3000, 0, 3000], [1, 9, 9]),
        ([3000, 3000, 5], [1, 3, None]),
        ([3000, 0, 0], [1, None, None]),
        ([5, 0, 0], [None, None, None]),
    ],
    ids=str,
)
def test_a_rare_novelty_borrows_from_a_harder_one_and_never_from_an_easier(make_held_out, counts, deviations):
    calibrations = fit_calibrations(make_held_out(*make_noisy_outputs(counts, {"a": [1, 3, 9]})))
    expected = [deviation and pytest.approx(1.645 * deviation, rel=0.06) for deviation in deviations]
    assert [calibration.margin for calibration in calibrations] == expected
    assert [calibration.tested for calibration in calibrations] == [deviation is not None for deviation in deviations]


@pytest.mark.parametrize(("unseen_count", "unseen_deviation"), [(500, 3), (500, 0.2), (5, 3)])
def test_molecules_unseen_in_pretraining_get_intervals_that_hold(make_held_out, unseen_count, unseen_deviation):
    is_unseen = np.arange(5000) < unseen_count
    target = np.random.default_rng(0).normal(0, np.where(is_unseen, unseen_deviation, 1))
    rows = replace(make_held_out(target, ONE_NEW, {"a": np.zeros(len(target))}), is_unseen=is_unseen)
    unseen_margin, seen_margin = rows.blend_members(fit_calibrations(rows)).margin[[0, -1]]
    expected = max(1.645 * unseen_deviation, seen_margin) if unseen_count > 5 else 1.5 * seen_margin
    assert unseen_margin == pytest.approx(expected, rel=0.08)


def test_each_new_role_gets_its_own_interval(make_held_out):
    rng, new_role = np.random.default_rng(0), np.repeat([0, 1], [6000, 2000])
    target = rng.normal(0, np.array([1, 5])[new_role])
    rows = make_held_out(target, ONE_NEW, {"a": np.zeros(len(target))}, new_role=new_role)
    margin = blend_outputs(fit_calibrations(rows), rows.learners, rows.outputs, rows.novelty, new_role).margin
    assert margin[[0, -1]] == pytest.approx([1.645, 5 * 1.645], rel=0.05)


def test_many_rows_of_a_few_molecules_give_no_interval(make_held_out):
    rows = make_held_out(*make_noisy_outputs([0, 900, 0], {"a": [1, 1, 1]}), units=np.arange(900) % 8)
    assert fit_calibrations(rows)[ONE_NEW].margin is None


def test_a_row_more_novel_than_any_held_out_gets_no_interval_and_a_reason(tmp_path):
    model = graphtune.load(save_model(make_shards(write_csv(tmp_path / "t.csv")), tmp_path / "model"))
    actual = model.predict_details([("CCO", "O"), ("CCCCCO", "O"), ("CCCCCO", "CCCO")])
    assert actual["novelty"] == ["known", "one new", "all new"]
    assert (
        [end is None for end in actual["lower"]]
        == ["no interval" in warning for warning in actual["warning"]]
        == [0, 1, 1]
    )


def test_overconfident_probabilities_become_the_true_ones_and_noise_gets_no_weight(make_held_out):
    rng, novelty = np.random.default_rng(0), np.repeat([KNOWN, ONE_NEW], 6000)
    truth = rng.normal(0, 2, len(novelty))
    outputs = {"sure": np.where(novelty == KNOWN, truth, 4 * truth + 3), "noise": rng.normal(0, 2, len(novelty))}
    rows = make_held_out(rng.random(len(truth)) < expit(truth), novelty, outputs, task="binary")
    calibrations = fit_calibrations(rows)
    assert calibrations[KNOWN].weights["noise"] < 0.05
    actual = blend_outputs(calibrations, rows.learners, rows.outputs, novelty).output
    assert abs(expit(actual) - expit(truth)).mean() < 0.015


def test_overconfident_classes_become_the_true_ones(make_held_out):
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 1.5, (6000, 3))
    outputs = {"sure": 3 * truth, "noise": rng.normal(0, 2, truth.shape)}
    target = (truth + rng.gumbel(size=truth.shape)).argmax(1)
    rows = make_held_out(target, KNOWN, outputs, task="multiclass", classes=("a", "b", "c"))
    actual = blend_outputs(fit_calibrations(rows), rows.learners, rows.outputs, rows.novelty).output
    assert abs(softmax(actual, 1) - softmax(truth, 1)).mean() < 0.015


def test_bounds_neither_favour_a_learner_that_predicts_low_nor_narrow_the_intervals(make_held_out):
    rng = np.random.default_rng(0)
    signal = rng.normal(0, 1, 4000)
    target = rng.normal(signal, 1)
    held_out = make_held_out(np.minimum(target, 0), KNOWN, {"unbiased": signal, "low": signal - 0.5})
    held_out = replace(held_out, pairs=replace(held_out.pairs, censoring=(target > 0).astype(int)))
    is_exact = target <= 0
    exact_only = make_held_out(target[is_exact], KNOWN, {"unbiased": signal[is_exact], "low": signal[is_exact] - 0.5})
    assert fit_calibrations(exact_only)[KNOWN].weights["low"] > 0.95
    assert fit_calibrations(held_out)[KNOWN].weights["low"] < 0.8
    unbiased = replace(held_out, learners=["unbiased"], outputs=held_out.outputs[:1])
    assert fit_calibrations(unbiased)[KNOWN].margin == pytest.approx(1.645, abs=0.06)
