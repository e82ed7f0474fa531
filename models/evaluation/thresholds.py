"""The decision threshold of a binary target, fitted on held-out rows."""

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray

THRESHOLD_METRICS = ("accuracy", "f1", "mcc")
MIN_CLASS_ROWS = 5


def fit_threshold(target: FloatArray, logits: FloatArray, metric: str) -> float:
    """Return the threshold on `logits` that maximises `metric`, or MCC if `metric` is not in `THRESHOLD_METRICS`.

    Of equally good thresholds, the nearest to 0 wins. It is 0 if a class has fewer than `MIN_CLASS_ROWS` rows.
    """
    positives, negatives = np.sort(logits[target == 1]), np.sort(logits[target == 0])
    if min(len(positives), len(negatives)) < MIN_CLASS_ROWS:
        return 0.0
    # Rounding keeps a candidate from lying between two logits that differ only by floating-point error.
    values = np.unique(logits.astype(np.float64).round(4))
    candidates = np.r_[0, values[0] - 1, (values[:-1] + values[1:]) / 2, values[-1] + 1]
    candidates = candidates[np.argsort(np.abs(candidates), kind="stable")]
    false_negatives = np.searchsorted(positives, candidates, side="right").astype(np.float64)
    true_negatives = np.searchsorted(negatives, candidates, side="right").astype(np.float64)
    true_positives, false_positives = len(positives) - false_negatives, len(negatives) - true_negatives
    if metric == "accuracy":
        scores = true_positives + true_negatives
    elif metric == "f1":
        scores = true_positives / (true_positives + false_positives + len(positives))
    else:  # each of these scores omits a constant factor
        variance = (true_positives + false_positives) * (true_negatives + false_negatives)
        covariance = true_positives * true_negatives - false_positives * false_negatives
        scores = covariance / np.sqrt(np.maximum(variance, 1))
    return float(candidates[scores.argmax()])
