"""Weighted least squares on the scores of a search, with an estimate of their noise (docs/effects.md).

`scores` has shape [points, seeds], and `design` has shape [points, columns], with the intercept in column 0.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc, softmax

from graphtune.datasets.graphs.packed import FloatArray

TOLERANCE = 1e-8
POOLING_P_VALUE = 0.1  # an error term is pooled with the seed noise unless it is larger at this level
NULL_SAMPLE_COUNT = 20_000  # gives a p-value near 0.05 a standard error of 0.0015
NOISE_RATIOS = np.array([1, 2, 4, 8, 16, 32])  # candidates for the worst point's noise over the best point's


class ErrorTerm(NamedTuple):
    sum_of_squares: float
    degrees_of_freedom: int

    @property
    def variance(self) -> float:
        return self.sum_of_squares / self.degrees_of_freedom

    def compute_p_value(self, noise: ErrorTerm) -> float:
        """Return the p-value of the F-test that this term has a larger variance than `noise`."""
        if not (self.degrees_of_freedom and noise.degrees_of_freedom and self.sum_of_squares > 0):
            return 1
        ratio = self.variance / noise.variance if noise.sum_of_squares > 0 else math.inf
        return float(fdtrc(self.degrees_of_freedom, noise.degrees_of_freedom, ratio))


class AdditiveModel:
    """`noise_scales` is each point's standard deviation, relative to that of the best point."""

    def __init__(self, design: FloatArray, scores: FloatArray, noise_scales: FloatArray) -> None:
        self.design, self.seed_count = design / noise_scales[:, None], scores.shape[1]
        means = scores.mean(1, keepdims=True)
        self._seed_deviations = (scores - means) / noise_scales[:, None]
        weighted_means = (means[:, 0] - means.max()) / noise_scales  # shifted, so that equal scores give exact zeros
        inverse = np.linalg.pinv(self.design, rtol=TOLERANCE)
        self.coefficients = inverse @ weighted_means
        self.unit_covariance = inverse @ inverse.T / self.seed_count  # of `coefficients`, for a noise variance of 1
        self._projection = inverse @ self.design
        residuals = weighted_means - self.design @ self.coefficients
        rank = round(float(np.trace(self._projection)))
        self.lack_of_fit = ErrorTerm(self.seed_count * float(residuals @ residuals), len(design) - rank)
        self.seed_noise = self._compute_seed_residual(self.design[:, :1])

    def is_estimable(self, contrast: FloatArray) -> bool:
        """Whether the points determine `contrast @ coefficients`, which they do not for confounded values."""
        return bool(np.abs(contrast @ self._projection - contrast).max() < math.sqrt(TOLERANCE))

    def estimate_error(self, columns: slice = slice(0)) -> ErrorTerm:
        """Return the error term against which the coefficients in `columns` are tested.

        Interactions between settings, and between the seed and `columns`, do not average out as seed noise does.
        If one of them exceeds that noise, it is the error term. Otherwise all terms are pooled.
        """
        remainder = self._compute_seed_residual(np.hstack([self.design[:, :1], self.design[:, columns]]))
        seed_interaction = ErrorTerm(self.seed_noise[0] - remainder[0], self.seed_noise[1] - remainder[1])
        interactions = [
            term for term in (self.lack_of_fit, seed_interaction) if term.compute_p_value(remainder) < POOLING_P_VALUE
        ]
        return max(interactions, key=lambda term: term.variance, default=self.pooled_error)

    @property
    def pooled_error(self) -> ErrorTerm:
        return ErrorTerm(self.lack_of_fit[0] + self.seed_noise[0], self.lack_of_fit[1] + self.seed_noise[1])

    def _compute_seed_residual(self, design: FloatArray) -> ErrorTerm:
        """Return the variation between seeds that remains when each seed has its own coefficients for `design`."""
        coefficients, _, rank, _ = np.linalg.lstsq(design, self._seed_deviations, rcond=TOLERANCE)
        residuals = self._seed_deviations - design @ coefficients
        return ErrorTerm(float(np.sum(residuals**2)), (len(design) - int(rank)) * (self.seed_count - 1))


def compute_max_contrast_p_value(
    means: FloatArray, unit_covariance: FloatArray, patterns: FloatArray, error: ErrorTerm
) -> float:
    """Return the p-value of a multiple contrast test that `means` are equal, with one contrast per row of `patterns`.

    The statistic is the largest absolute t-value. Its null distribution is sampled, with a fixed seed.
    """
    differencing = np.diff(np.eye(len(means)), axis=0)
    whitening = np.linalg.solve(np.linalg.cholesky(differencing @ unit_covariance @ differencing.T), differencing)
    contrasts = patterns @ whitening.T
    contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True)
    largest_contrast = np.abs(contrasts @ whitening @ (means - means[0])).max()
    rng = np.random.default_rng(0)
    null_contrasts = np.abs(rng.standard_normal((NULL_SAMPLE_COUNT, len(whitening))) @ contrasts.T).max(1)
    null_scales = np.sqrt(error.sum_of_squares / rng.chisquare(error.degrees_of_freedom, NULL_SAMPLE_COUNT))
    return float(np.mean(null_contrasts * null_scales >= largest_contrast))


def estimate_noise_scales(design: FloatArray, scores: FloatArray) -> FloatArray:
    """Return each point's relative standard deviation, which grows linearly with its fitted distance from the best.

    The slope is the mean over `NOISE_RATIOS`, weighted by restricted likelihood.
    """
    unit_scales = np.ones(len(scores))
    unweighted = AdditiveModel(design, scores, unit_scales)
    fitted = design @ unweighted.coefficients
    error = unweighted.pooled_error
    if not error.degrees_of_freedom or error.sum_of_squares <= 0:
        return unit_scales
    # A distance of a few deviations may be noise itself, and weighting by it would favour the lucky points.
    distances = np.maximum(fitted.max() - fitted - 3 * math.sqrt(error.variance / scores.shape[1]), 0)
    if not distances.any():
        return unit_scales
    distances /= distances.max()
    rank, log_likelihoods = len(design) - unweighted.lack_of_fit.degrees_of_freedom, []
    for ratio in NOISE_RATIOS:
        scales = 1 + (ratio - 1) * distances
        model = AdditiveModel(design, scores, scales)
        log_determinant = np.log(np.linalg.svd(model.design, compute_uv=False)[:rank]).sum()
        log_determinant += (model.seed_count - 1) * np.log(np.linalg.norm(1 / scales))
        log_likelihoods.append(
            -model.seed_count * np.log(scales).sum()
            - log_determinant
            - error.degrees_of_freedom / 2 * math.log(max(model.pooled_error.sum_of_squares, np.finfo(float).tiny))
        )
    return np.asarray(1 + (np.exp(softmax(log_likelihoods) @ np.log(NOISE_RATIOS)) - 1) * distances)
