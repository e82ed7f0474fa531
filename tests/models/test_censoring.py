"""Training on bounds and scoring them, and the rank correlation within a molecule, on synthetic data."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from graphtune.models.evaluation.censoring import impute_bounds
from graphtune.models.evaluation.metrics import compute_grouped_spearman
from graphtune.models.pairs.learners.config import BoostingConfig, DescriptorConfig
from graphtune.models.pairs.learners.contract import get_learner_class, load_learner
from graphtune.models.pairs.scoring import fit_constant_output, score_pairs, score_within_molecules
from tests.samples import HEADER, ROWS, make_pairs, write_csv


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    rows = [[*row, 280 + i % 2] for i, row in enumerate(ROWS)]
    return make_pairs(write_csv(tmp_path_factory.mktemp("bounds") / "t.csv", rows, [*HEADER, "T"]), extra=("T",))


def build_rows(pairs, target, spec=None, **arrays):
    rows = pairs.select_rows(np.zeros(len(target), int))
    arrays = {name: np.array(array) for name, array in arrays.items()}
    return replace(rows, target=np.array(target, float), spec=pairs.spec.model_copy(update=spec or {}), **arrays)


@given(st.floats(-8, 8), st.sampled_from([-1, 1]))
def test_a_bound_is_imputed_by_the_mean_of_a_truncated_normal(output, censoring):
    limits = sorted([(1 - output) / 0.5, censoring * np.inf])
    expected = [stats.truncnorm.mean(*limits, loc=output, scale=0.5), 1]
    arrays = np.ones(2), np.full(2, output), np.array([censoring, 0])
    assert impute_bounds(*arrays, 0.5, special.erfcx) == pytest.approx(expected)
    tensors = (torch.tensor(array, dtype=torch.float32) for array in arrays)
    assert impute_bounds(*tensors, 0.5, torch.special.erfcx).tolist() == pytest.approx(expected, abs=1e-5)


def test_bounds_count_in_one_sided_metrics_only(pairs):
    rows = build_rows(pairs, [1, 2, 10, 10, 0], censoring=[0, 0, 1, 1, -1])
    output = np.array([2.0, 1, 50, 7, -4])
    scores = score_pairs(rows, output)
    expected = {"rmse": 1, "one_sided_mse": 11 / 5, "one_sided_mae": 1, "bounds": 3, "bound_accuracy": 2 / 3}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert score_pairs(rows, output, "one_sided_mae") == {"one_sided_mae": 1}
    assert "rmse" not in score_pairs(rows.select_rows(np.array([2, 3])), output[2:4])


def test_each_target_has_its_own_bounds(pairs):
    target, censoring = [[1, 5], [3, np.nan], [4, 2]], [[0, 1], [0, 0], [1, 0]]
    rows = build_rows(pairs, target, {"targets": ("a", "b")}, censoring=censoring)
    scores = score_pairs(rows, np.array([[1.0, 9], [3, 0], [1, 4]]))
    expected = {"rmse_a": 0, "rmse_b": 2, "one_sided_rmse_a": 3**0.5, "one_sided_rmse_b": 2**0.5, "bounds": 2}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_the_mean_baseline_estimates_the_mean_of_the_true_values(pairs):
    values = np.random.default_rng(0).normal(500, 20, 4000)
    rows = build_rows(pairs, np.minimum(values, 500), censoring=(values > 500).astype(int))
    assert fit_constant_output(rows) == pytest.approx(500, abs=1)


@pytest.mark.parametrize(
    "config",
    [
        BoostingConfig(trees=60, lr=0.3, leaf_rows=2),
        DescriptorConfig(width=32, lr=0.01, epochs=60, validate_every=60, dropout=0),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_learners_go_beyond_a_bound(pairs, config, direction):
    """Loose bounds on some rows pull those predictions to the limit if they count as values."""
    is_bound = (direction * pairs.target > 0) & (pairs.second % 2 == 0)
    limit = -3.0 * direction
    censored = replace(pairs, target=np.where(is_bound, limit, pairs.target), censoring=direction * is_bound)
    torch.manual_seed(0)
    trainer = get_learner_class(config).create_trainer(config, censored, "one_sided_rmse", "cpu", 0)
    trainer.train_until_validation()
    output = load_learner(config, pairs.spec, trainer.serialize_weights()).predict_outputs(pairs)
    assert np.mean(direction * (output[is_bound] - limit)) > 1.5


@pytest.mark.parametrize("row_count", [1, 12])
def test_boosting_trains_on_bounds_with_too_few_rows_to_split(pairs, row_count):
    rows = pairs.select_rows(np.r_[pairs.get_split_indices("train")[:row_count], pairs.get_split_indices("val")])
    config = BoostingConfig(trees=3)
    censored = replace(rows, censoring=(np.arange(len(rows)) == 0).astype(int))
    result = get_learner_class(config).create_trainer(config, censored, "rmse", "cpu", 0).train_until_validation()
    assert np.isfinite(result.val["one_sided_rmse"])


@given(st.integers(0, 999))
def test_grouped_spearman_is_the_mean_of_scipys(seed):
    rng = np.random.default_rng(seed)
    group, target, score = rng.integers(8, size=40), rng.integers(4, size=40).astype(float), rng.normal(size=40)
    masks = [group == index for index in range(8)]
    expected = [stats.spearmanr(target[m], score[m])[0] for m in masks if m.sum() >= 3 and np.ptp(target[m])]
    assert compute_grouped_spearman(target, score, group) == pytest.approx((np.mean(expected), len(expected)))


def test_a_temperature_series_does_not_raise_the_correlation_within_a_molecule(pairs):
    """The output has the temperature's effect right, and the solvents in reverse order."""
    second, temperature = np.array([[1, 0], [2, 0], [3, 0], [2, 10], [2, 20], [3, 30], [3, 40]]).T
    rows = build_rows(pairs, temperature + second, first=[0] * 7, second=second, extra=temperature[:, None])
    assert score_within_molecules(rows, temperature - 1.0 * second) == {"within_spearman": -1, "ranked_molecules": 1}
    assert score_within_molecules(rows.select_rows(np.arange(1, 7)), rows.target[1:]) == {}


def test_unordered_pairs_rank_the_partners_on_either_side_without_bounds(pairs):
    rows = build_rows(
        pairs, [1, 2, 3, 0], {"ordered": False}, first=[0, 2, 0, 0], second=[1, 0, 3, 4], censoring=[0, 0, 0, 1]
    )
    assert score_within_molecules(rows, np.array([1.0, 3, 2, 9])) == {"within_spearman": 0.5, "ranked_molecules": 1}
