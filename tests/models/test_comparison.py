"""Intervals and verdicts, on synthetic errors whose true spread is known."""

import numpy as np
import pytest

from graphtune.datasets.pairs.resampling import assign_resampling_units
from graphtune.models.evaluation.comparison import compare_with_baselines, iterate_resamples, summarize_comparison
from graphtune.models.evaluation.metrics import compute_multi_target_scores, compute_scores
from graphtune.models.family import EvaluationResult
from tests.samples import make_pairs, write_csv


def compute_verdict(task, target, output, baseline, metric):
    def score(values, rows):
        return compute_scores(task, target[rows], values[rows])

    result = compare_with_baselines(score, output, {"mean": baseline}, np.arange(len(target)), metric)
    return summarize_comparison(EvaluationResult.model_construct(**result), metric)


@pytest.mark.parametrize(
    ("rows", "expected_prefix"), [(2, "Too few test rows"), (9, "Too few"), (40, "The model beats")]
)
def test_a_small_test_set_gives_no_verdict(rows, expected_prefix):
    target = np.arange(1.0, rows + 1)
    assert compute_verdict("regression", target, target, 0 * target, "rmse").startswith(expected_prefix)


def test_a_baseline_with_the_same_predictions_is_called_level():
    target = np.arange(40.0)
    assert compute_verdict("regression", target, target + 2, target + 2, "rmse").endswith(
        "same as the mean baseline: RMSE 2."
    )


def test_a_single_positive_gives_no_verdict():
    target = np.r_[1.0, np.zeros(99)]
    assert compute_verdict("binary", target, target, 0 * target, "auroc").startswith("Too few")


def test_resampling_two_molecules_a_row_gives_the_spread_over_fresh_molecules():
    """A row's value is the sum of its molecules' effects, so the mean's deviation is 2 sd / sqrt(molecules)."""
    effect = np.random.default_rng(1).normal(size=60)
    units = np.column_stack(np.triu_indices(60, 1))
    means = [effect[units[rows]].sum(1).mean() for rows in iterate_resamples(units)]
    assert np.std(means) == pytest.approx(2 * effect.std() / 60**0.5, rel=0.15)


def test_a_row_belongs_to_its_unseen_molecules_or_their_scaffolds_or_else_to_its_pair(tmp_path):
    pairs = make_pairs(write_csv(tmp_path / "t.csv"))
    phenol, aniline, ethanol, water = map(pairs.names.index, ["Oc1ccccc1", "Nc1ccccc1", "CCO", "O"])
    toluene = pairs.names.index("Cc1ccccc1")
    train = pairs.select_rows(np.flatnonzero(~np.isin(pairs.first, [phenol, aniline]) & (pairs.second != toluene)))
    test_pairs = [(phenol, water), (aniline, water), (ethanol, toluene), (phenol, toluene), (ethanol, water)]
    test = pairs.select_rows(
        np.array([np.flatnonzero((pairs.first == a) & (pairs.second == b))[0] for a, b in test_pairs])
    )

    *units, known = map(set, assign_resampling_units(train, test).tolist())
    assert units == [{phenol}, {aniline}, {toluene}, {phenol, toluene}]
    assert len(known) == 1
    assert known.isdisjoint(set.union(*units))
    by_scaffold = assign_resampling_units(train, test, by_scaffold=True)
    assert (len(np.unique(by_scaffold[:4])), len(np.unique(by_scaffold))) == (1, 2)


def test_targets_of_different_scales_count_alike():
    target = np.array([[-1.0, -1000], [1, 1000], [-1, np.nan], [1, np.nan]])
    result = compute_multi_target_scores(
        "regression", ("small", "large"), target, np.nan_to_num(target) + np.array([2, 100])
    )
    assert (result["rmse_small"], result["rmse_large"]) == (2, 100)
    assert result["standardised_rmse"] == pytest.approx((2 / 1 + 100 / 1000) / 2)
