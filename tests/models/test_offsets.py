"""The random-effects model behind `--measured` and `--suggest`, on synthetic residuals."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import norm, truncnorm

from graphtune.datasets.graphs.packed import mix_hashes
from graphtune.models.pairs.blend import BlendOutput
from graphtune.models.pairs.measured import fitting, suggestion
from graphtune.models.pairs.measured.correction import Correction, Observations
from graphtune.models.pairs.measured.keys import RowKeys
from graphtune.models.pairs.measured.offsets import Design, OffsetModel, Posterior, RowKinds
from graphtune.models.pairs.measured.suggestion import CandidatePool, build_candidates

SOLUTE, SOLVENT, SYSTEM, NOISE = 0.6, 0.1, 0.2, 0.1  # variances, with a sum of 1
MODEL = OffsetModel(
    molecule_variances=[0, SOLUTE, SOLVENT, 0],
    system_variances=[SYSTEM] * 4,
    noise_variances=[NOISE] * 4,
    width_scales=(1, 1),
)


def make_keys(rows):
    """`rows` holds (new solute, known solvent, temperature) as integers."""
    solute, solvent, temperature = np.array(rows, np.uint64).T
    molecules = mix_hashes(np.column_stack([2 * solute, 2 * solvent + 1]))
    system = mix_hashes(molecules.sum(1))
    keys = RowKeys(molecules, np.ones(molecules.shape), system, temperature, system + temperature)
    return keys, RowKinds(np.tile([1, 2], (len(rows), 1)), np.ones(len(rows), np.int64))


def make_design(rows, model=MODEL):
    return Design.from_keys(model, *make_keys(rows))


def compute_covariance(rows, other_rows):
    is_same = np.array(rows)[:, None, :2] == np.array(other_rows)[None, :, :2]
    return is_same @ np.array([SOLUTE, SOLVENT]) + SYSTEM * is_same.all(2)


def predict_by_dense_regression(measured, residuals, rows):
    cross = compute_covariance(rows, measured)
    weights = np.linalg.solve(compute_covariance(measured, measured) + NOISE * np.eye(len(measured)), cross.T).T
    return weights @ residuals, 1 - (weights * cross).sum(1)


def correct_blend(measured, values, rows, censoring=0, model=MODEL, is_binary=False, output=0.0):
    """Return the corrected blend of `rows`. Every uncorrected prediction is `output`, with a margin of 1."""
    values = np.array(values, float)
    observations = Observations(
        make_design(measured, model), np.full(len(values), output), values, np.broadcast_to(censoring, values.shape)
    )
    blend = BlendOutput(np.full(len(rows), output), np.ones(len(rows)))
    return Correction(model, observations, is_binary).correct_blend(make_design(rows, model), blend)


def simulate_residuals(solute_variance, seed, degrees_of_freedom=1000):
    """Return 400 solutes in 6 solvents at 2 temperatures, and residuals in which each solute has its own scale."""
    rng, rows = np.random.default_rng(seed), np.argwhere(np.ones((400, 6, 2)))
    scale = np.sqrt(degrees_of_freedom / rng.chisquare(degrees_of_freedom, (400, 1, 1)))
    parts = ((solute_variance, (400, 1, 1)), (SYSTEM, (400, 6, 1)), (NOISE, (400, 6, 2)))
    return rows, (scale * sum(rng.normal(0, np.sqrt(variance), shape) for variance, shape in parts)).ravel()


def fit_numeric_model(rows, residuals):
    margins = np.full(len(rows), np.quantile(np.abs(residuals), 0.9))
    return fitting._fit_numeric_target(*make_keys(rows), residuals, margins, 30_000), margins[0]


row_lists = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), st.integers(0, 1)), min_size=1, max_size=25)


@given(row_lists, row_lists)
def test_the_sparse_posterior_equals_dense_gaussian_regression(measured, rows):
    residuals = np.random.default_rng(0).normal(size=len(measured))
    actual = Posterior(make_design(measured), residuals).predict(make_design(rows))
    np.testing.assert_allclose(actual, predict_by_dense_regression(measured, residuals, rows), atol=1e-9)


def test_beyond_the_sketch_width_means_are_exact_and_deviations_close():
    rng = np.random.default_rng(0)
    measured, rows = (rng.integers([300, 20, 2], size=(count, 3)) for count in (800, 500))
    residuals = rng.normal(size=800)
    mean, variance = Posterior(make_design(measured), residuals).predict(make_design(rows))
    expected_mean, expected_variance = predict_by_dense_regression(measured, residuals, rows)
    np.testing.assert_allclose(mean, expected_mean, atol=1e-9)
    np.testing.assert_allclose(np.sqrt(variance), np.sqrt(expected_variance), rtol=0.1)


def test_one_measurement_moves_rows_by_what_they_share_with_it():
    output, margin = correct_blend([(0, 0, 0)], [2], [(0, 0, 0), (0, 0, 1), (0, 1, 0), (1, 0, 0), (1, 1, 0)])
    np.testing.assert_allclose(output, [2, 2 * 0.9, 2 * 0.6, 2 * 0.1, 0])
    np.testing.assert_allclose(margin[1:], np.sqrt(1 - np.square([0.9, 0.6, 0.1, 0])))


def test_replicates_count_as_their_mean_and_outrank_a_bound():
    rows = [(0, 0, 0), (0, 1, 0)]
    np.testing.assert_allclose(
        correct_blend([(0, 0, 0)] * 3, [1, 3, 9], rows, [0, 0, 1]), correct_blend([(0, 0, 0)], [2], rows)
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("limit", [-30, -1, 0, 2, 30])
def test_a_bound_gives_the_moments_of_the_truncated_gaussian(limit, sign):
    output, margin = correct_blend([(0, 0, 0)], [sign * limit], [(0, 1, 0), (0, 0, 0)], sign)
    mean, variance = truncnorm.stats(limit, np.inf)
    assert output[0] == pytest.approx(sign * SOLUTE * mean, abs=1e-5)
    assert margin[0] ** 2 == pytest.approx(1 - SOLUTE**2 * (1 - variance), abs=1e-5)
    assert sign * output[1] >= limit


def test_a_label_moves_a_probability_as_in_the_probit_model():
    solute, *rest = np.random.default_rng(0).normal(size=(3, 200_000))
    measured, other = norm.ppf(0.2) + np.sqrt(SOLUTE) * solute + np.sqrt(1 - SOLUTE) * np.array(rest) > 0
    for label in (0, 1):
        output, _ = correct_blend(
            [(0, 0, 0)], [label], [(0, 0, 0), (0, 1, 0), (1, 1, 0)], is_binary=True, output=logit(0.2)
        )
        np.testing.assert_allclose(expit(output), [label, other[measured == label].mean(), 0.2], atol=0.01)


@pytest.mark.parametrize("solute_variance", [0, SOLUTE])
def test_the_fit_recovers_the_simulated_variances(solute_variance):
    model, _ = fit_numeric_model(*simulate_residuals(solute_variance, seed=0))
    assert model.molecule_variances[1] == pytest.approx(solute_variance, rel=0.2, abs=0.01)
    assert model.molecule_variances[2] == pytest.approx(0, abs=0.01)
    assert (model.system_variances[1], model.noise_variances[1]) == pytest.approx((SYSTEM, NOISE), rel=0.15)


def test_the_binary_fit_recovers_the_latent_fractions_of_variance():
    rows, residuals = simulate_residuals(0.2, seed=0)
    probits = np.random.default_rng(1).normal(0, 0.5, len(rows))
    labels = (probits + residuals / np.sqrt(0.5) > 0).astype(float)
    model = fitting._fit_binary_target(*make_keys(rows), labels, logit(norm.cdf(probits)), 30_000)
    assert (model.molecule_variances[1], model.noise_variances[1]) == pytest.approx((0.4, 0.2), abs=0.1)


def test_narrowed_intervals_cover_new_heavy_tailed_residuals():
    model, margin = fit_numeric_model(*simulate_residuals(SOLUTE, seed=0, degrees_of_freedom=4))
    rows, residuals = simulate_residuals(SOLUTE, seed=1, degrees_of_freedom=4)
    is_measured = ~rows[:, 1:].any(1)
    for is_scored, max_factor in ((rows[:, 1] > 0, 0.85), ((rows[:, 1] == 0) & ~is_measured, 0.6)):
        output, factor = correct_blend(rows[is_measured], residuals[is_measured], rows[is_scored], model=model)
        assert 0.86 < np.mean(np.abs(output - residuals[is_scored]) <= margin * factor) < 0.94
        assert factor.mean() < max_factor


def suggest(rows, values, batch_size, lowest=False, correction=None):
    pool = CandidatePool(lowest)
    candidates = build_candidates(np.array(values, float), make_design(rows), correction, is_binary=False)
    for candidate, row in zip(candidates, rows, strict=True):
        pool.add_candidate(candidate, row)
    return pool.select_items(batch_size)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_batch_leaves_a_solute_for_a_close_one_but_not_for_a_poor_one(sign):
    rows, values = [(0, 0, 0), (0, 1, 0), (1, 2, 0), (2, 3, 0)], sign * np.array([5, 4.99, 4.9, 0])
    assert suggest(rows, values, 10, lowest=sign < 0) == [rows[0], rows[2], rows[1], rows[3]]


def test_of_two_equal_predictions_the_less_certain_is_suggested_first():
    correction = Correction(MODEL, Observations(make_design([(0, 5, 0)]), *np.zeros((3, 1), np.int64)))
    assert suggest([(0, 0, 0), (1, 0, 0)], [1, 1], 1, correction=correction) == [(1, 0, 0)]


def test_the_pool_keeps_the_best_conditions_of_the_best_systems(monkeypatch):
    monkeypatch.setattr(suggestion, "POOL_SIZE", 3)
    rows = [(solute, solute, temperature) for solute in (4, 9, 0, 7, 1, 2, 8, 3, 5, 6) for temperature in (0, 2, 1)]
    assert suggest(rows, [sum(row) for row in rows], 3) == [(9, 9, 2), (8, 8, 2), (7, 7, 2)]
