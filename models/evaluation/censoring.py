"""Targets that are bounds. `censoring` is +1 where the true value is above `target`, -1 where below, and else 0."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray, IntArray

MIN_NOISE_SCALE = 1e-9


def clip_to_bounds(target: FloatArray, output: FloatArray, censoring: IntArray | None) -> FloatArray:
    """Return `output`, with `target` where it satisfies a bound. Its difference from `target` is one-sided."""
    return output if censoring is None else np.where(censoring * (output - target) > 0, target, output)


def impute_bounds(target: Any, output: Any, censoring: Any, noise_scale: Any, erfcx: Callable[[Any], Any]) -> Any:
    """Return `target`, with each bound replaced by the mean of Normal(`output`, `noise_scale`) beyond it.

    With the result held constant, its squared error has the gradient of the censored-Gaussian (Tobit) likelihood.
    The arguments are all arrays, with SciPy's `erfcx`, or all tensors, with PyTorch's.
    """
    violation = censoring * (target - output) / noise_scale
    shift = noise_scale * compute_truncated_mean(violation, erfcx)
    return target + abs(censoring) * (output - target) + censoring * shift


def compute_truncated_mean(limit: Any, erfcx: Callable[[Any], Any]) -> Any:
    """Return the mean of a standard Gaussian above `limit`: the inverse Mills ratio."""
    return math.sqrt(2 / math.pi) / erfcx(limit / math.sqrt(2))


def score_bounds(target: FloatArray, output: FloatArray, censoring: IntArray) -> dict[str, float]:
    """Return the number of `bounds`, and as `bound_accuracy` the fraction of them that `output` satisfies."""
    is_satisfied = (censoring * (output - target) >= 0)[(censoring != 0) & ~np.isnan(target)]
    return {"bounds": len(is_satisfied)} | ({"bound_accuracy": float(is_satisfied.mean())} if len(is_satisfied) else {})


def fit_censored_normal(values: FloatArray, censoring: IntArray) -> tuple[float, float]:
    """Return the maximum-likelihood mean and standard deviation of `values`."""
    from scipy import stats  # 0.5 s to import, which only tables with bounds pay

    center, scale = values.mean(), max(values.std(), MIN_NOISE_SCALE)
    z_scores = (values - center) / scale  # the optimiser's tolerances are absolute
    data = stats.CensoredData(z_scores[censoring == 0], left=z_scores[censoring < 0], right=z_scores[censoring > 0])
    mean, deviation = stats.norm.fit(data, loc=1, scale=1)  # the first step is a fraction of `loc`, so not 0
    return float(center + scale * mean), float(scale * deviation)


def sample_censored_residuals(residuals: FloatArray, censoring: IntArray | None) -> FloatArray:
    """Return `residuals` (target - output), with each bound's drawn from a fitted normal distribution beyond it.

    Exact rows alone are a biased sample of the errors: they lack the values that were too extreme to measure.
    """
    if censoring is None or not censoring.any():
        return residuals
    from scipy import stats

    is_bound, sampled = censoring != 0, residuals.copy()
    mean, deviation = fit_censored_normal(residuals, censoring)
    limits = censoring[is_bound] * (residuals[is_bound] - mean) / deviation
    draws = stats.truncnorm.rvs(limits, np.inf, random_state=np.random.default_rng(0))
    sampled[is_bound] = mean + censoring[is_bound] * deviation * draws
    return sampled
