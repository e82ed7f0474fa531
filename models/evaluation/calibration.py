"""Prediction intervals and probability calibration, fitted on held-out rows."""

import math

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax

from graphtune.datasets.graphs.packed import FloatArray

COVERAGE = 0.9


def compute_conformal_margin(errors: FloatArray, unit_count: int | None = None) -> float | None:
    """Return the half-width of a split-conformal interval, or None if there are too few `errors` for `COVERAGE`.

    `unit_count`, the number of independent units such as molecules, sets the finite-sample correction.
    """
    unit_count = min(unit_count or len(errors), len(errors))
    rank = math.ceil(round((unit_count + 1) * COVERAGE, 9))
    return (
        float(np.sort(np.abs(errors))[math.ceil(rank * len(errors) / unit_count) - 1]) if rank <= unit_count else None
    )


def fit_platt(logits: FloatArray, target: FloatArray) -> tuple[float, float]:
    """The positive divisor and the bias that make a binary task's probabilities fit best."""
    positives = target.sum()
    # Platt's smoothing: without it, a perfect split would drive the divisor to zero.
    smoothed = np.where(target == 1, (positives + 1) / (positives + 2), 1 / (len(target) - positives + 2))

    def compute_loss(parameters: FloatArray) -> float:
        scaled = logits / math.exp(parameters[0]) + parameters[1]
        return float(np.mean(np.logaddexp(0, scaled) - smoothed * scaled))

    log_temperature, bias = minimize(compute_loss, np.zeros(2), bounds=[(-3, 3), (-10, 10)]).x
    return math.exp(log_temperature), float(bias)


def fit_temperature(logits: FloatArray, target: FloatArray) -> float:
    """The divisor of [rows, classes] logits that makes their probabilities fit best. It changes no ranking."""
    rows = len(logits)
    smoothing = 1 / (rows + 2)  # Platt's smoothing: without it, a perfect split would drive the divisor to zero

    def compute_loss(log_temperature: float) -> float:
        log_p = log_softmax(logits / math.exp(log_temperature), axis=1)
        return float(
            -(1 - smoothing) * log_p[np.arange(rows), target.astype(np.int64)].mean() - smoothing * log_p.mean()
        )

    return math.exp(minimize_scalar(compute_loss, bounds=(-3, 3), method="bounded").x)
