"""Scores, in the target's own units. Rates run from 0 to 1.

They are in NumPy, and tested against scikit-learn and SciPy. Those two would add 0.9 s of imports to `predict`, and on
500 rows scikit-learn takes 30 to 120 times as long per call, of which an assessment makes 600 or more.
"""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from graphtune.datasets.config import Task
from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.metrics import ONE_SIDED_PREFIX
from graphtune.datasets.splits import encode_rows

ERROR_METRICS = ("rmse", "mae", "mse", "standardised_rmse", "standardised_mae")
MIN_RANKED_ITEMS = 3  # in a group, for a rank correlation within it
MAX_LISTED_TARGETS = 20  # up to this many targets are also scored one by one
_DISPLAY_NAMES = {
    "r2": "R²",
    "spearman": "Spearman",
    "within_spearman": "Spearman within a molecule",
    "p_at_10": "precision at 10",
    "macro_f1": "macro F1",
}
_ACRONYMS = {"rmse", "mae", "mse", "auroc", "mcc", "f1", "mrr"}


def format_metric_name(metric: str) -> str:
    """Return the display name of `metric`."""
    if metric.startswith(ONE_SIDED_PREFIX):
        return f"one-sided {format_metric_name(metric.removeprefix(ONE_SIDED_PREFIX))}"
    return _DISPLAY_NAMES.get(metric) or " ".join(
        word.upper() if word in _ACRONYMS else word for word in metric.split("_")
    )


def get_metric_direction(metric: str) -> int:
    """The factor that makes a larger value of `metric` the better one."""
    return -1 if metric.removeprefix(ONE_SIDED_PREFIX) in ERROR_METRICS else 1


def compute_scores(
    task: Task, target: FloatArray, output: FloatArray, query: IntArray | None = None, only_metric: str | None = None
) -> dict[str, float]:
    """`output` holds values, logits or [rows, classes] logits. Rows of one `query` are ranked together."""
    if task != "regression":
        predicted = output.argmax(axis=1) if task == "multiclass" else (output > 0).astype(np.int64)
    metrics: dict[str, Callable[[], Any]] = {
        "regression": {
            "rmse": lambda: np.mean((output - target) ** 2) ** 0.5,
            "mae": lambda: np.mean(np.abs(output - target)),
            "mse": lambda: np.mean((output - target) ** 2),
            "r2": lambda: 1 - np.mean((output - target) ** 2) / target.var() if np.ptp(target) else 0,
            "spearman": lambda: compute_spearman(target, output),
        },
        "binary": {
            "auroc": lambda: compute_auroc(target, output),
            "average_precision": lambda: compute_average_precision(target, output),
            "accuracy": lambda: np.mean(predicted == target),
            "mcc": lambda: compute_mcc(target, predicted),
            "f1": lambda: 2 * (predicted @ target) / max(predicted.sum() + target.sum(), 1),
        },
        "multiclass": {
            "accuracy": lambda: np.mean(predicted == target),
            "macro_f1": lambda: compute_macro_f1(target, predicted),
            "mcc": lambda: compute_mcc(target, predicted),
        },
    }[task]
    if query is not None:
        order = np.argsort(query, kind="stable")
        query_rows = np.split(order, np.flatnonzero(np.diff(query[order])) + 1)
        metrics["spearman"] = lambda: np.mean([compute_spearman(target[rows], output[rows]) for rows in query_rows])
        metrics["p_at_10"] = lambda: np.mean(
            [compute_precision_at_k(10, target[rows], output[rows]) for rows in query_rows]
        )
    return {name: float(metric()) for name, metric in metrics.items() if only_metric in (None, name)}


def compute_multi_target_scores(
    task: Task,
    names: Sequence[str],
    target: FloatArray,
    output: FloatArray,
    only_metric: str | None = None,
) -> dict[str, float]:
    """For [rows, targets] with blanks: each metric's mean over the targets that can be scored on these rows.

    Several targets also get their own first metric each, and numeric ones their mean errors in units of their
    deviation on these rows.
    """
    is_measured = ~np.isnan(target)
    base_metric = only_metric.removeprefix("standardised_") if only_metric else None
    scores_by_target = {
        i: compute_scores(task, target[rows, i], output[rows, i], only_metric=base_metric)
        for i, rows in enumerate(is_measured.T)
        if rows.any()
    }
    if task == "binary":  # a label with one class has no ranking
        scores_by_target = {
            i: scores for i, scores in scores_by_target.items() if np.ptp(target[is_measured[:, i], i])
        } or scores_by_target
    means = {
        name: fmean(scores[name] for scores in scores_by_target.values())
        for name in scores_by_target[min(scores_by_target)]
    }
    first_metric, standardised = next(iter(means)), {}
    target_scores = (
        {f"{first_metric}_{names[i]}": scores[first_metric] for i, scores in scores_by_target.items()}
        if len(names) <= MAX_LISTED_TARGETS
        else {}
    )
    for name in [name for name in ("rmse", "mae") if name in means]:
        deviations = {i: target[is_measured[:, i], i].std() or 1 for i in scores_by_target}
        standardised[f"standardised_{name}"] = fmean(
            scores[name] / deviations[i] for i, scores in scores_by_target.items()
        )
    return standardised | (target_scores | means if standardised else means | target_scores)


def to_class_logits(output: FloatArray) -> FloatArray:
    """[rows, classes], from one logit a row or from several."""
    return output if output.ndim == 2 else np.column_stack([np.zeros_like(output), output])


def compute_probabilities(output: FloatArray, temperature: float = 1) -> FloatArray:
    """Return [rows, classes] probabilities for the logits `output`."""
    logits = to_class_logits(output) / temperature
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return np.asarray(odds / odds.sum(1, keepdims=True))


def compute_row_errors(task: Task, target: FloatArray, output: FloatArray) -> FloatArray:
    """Return each row's absolute error, or the probability assigned to wrong classes."""
    if task == "regression":
        return np.abs(output - target)
    return 1 - compute_probabilities(output)[np.arange(len(target)), target.astype(np.int64)]


def compute_auroc(target: FloatArray, score: FloatArray) -> float:
    positives = int(target.sum())
    if positives in (0, len(target)):
        return float("nan")
    return float((_compute_ranks(score)[target == 1].mean() - (positives + 1) / 2) / (len(target) - positives))


def compute_average_precision(target: FloatArray, score: FloatArray) -> float:
    level = np.unique(-score, return_inverse=True)[1]
    positive_counts = np.bincount(level, target)
    return float(
        positive_counts @ (positive_counts.cumsum() / np.bincount(level).cumsum()) / max(positive_counts.sum(), 1)
    )


def compute_macro_f1(target: FloatArray, predicted: IntArray) -> float:
    """The mean over the classes that occur in either."""
    label_counts = np.bincount(np.concatenate([target.astype(np.int64), predicted]))
    true_positives = np.bincount(predicted[predicted == target], minlength=len(label_counts))
    return float(np.mean(2 * true_positives[label_counts > 0] / label_counts[label_counts > 0]))


def compute_mcc(target: FloatArray, predicted: IntArray) -> float:
    """The Matthews correlation, for any number of classes; 0 where either side is constant."""
    row_count, class_count = len(target), int(max(target.max(), predicted.max())) + 1
    target_counts, predicted_counts = (
        np.bincount(x.astype(np.int64), minlength=class_count).astype(float) for x in (target, predicted)
    )
    variance_product = (row_count**2 - target_counts @ target_counts) * (
        row_count**2 - predicted_counts @ predicted_counts
    )
    return (
        float((np.sum(predicted == target) * row_count - target_counts @ predicted_counts) / variance_product**0.5)
        if variance_product
        else 0.0
    )


def compute_spearman(target: FloatArray, score: FloatArray) -> float:
    """0 where either side is constant."""
    if np.ptp(target) == 0 or np.ptp(score) == 0:
        return 0.0
    return float(np.corrcoef(_compute_ranks(target), _compute_ranks(score))[0, 1])


def compute_grouped_spearman(
    target: FloatArray,
    score: FloatArray,
    group: IntArray,
    item: IntArray | None = None,
    stratum: IntArray | None = None,
) -> tuple[float, int]:
    """Return the mean Spearman correlation within each `group`, NaN if none counts, and the number that count.

    Only rows of one `stratum` are ranked against each other, and a group's strata are averaged. Repeats of an `item`
    are averaged first. A ranking counts if it has `MIN_RANKED_ITEMS` items and their targets differ.
    """
    if not len(target):
        return float("nan"), 0
    ranking = encode_rows(group if stratum is None else np.column_stack([group, stratum]))
    entry = np.arange(len(group)) if item is None else encode_rows(np.column_stack([ranking, item]))
    first_rows = np.unique(entry, return_index=True)[1]
    ranking_group, ranking = group[np.unique(ranking, return_index=True)[1]], ranking[first_rows]
    sizes = np.bincount(ranking)

    def compute_centred_ranks(values: FloatArray) -> FloatArray:
        offsets = values - values[first_rows][entry]  # so that the mean of equal values is exactly that value
        means = values[first_rows] + np.bincount(entry, offsets) / np.bincount(entry)
        ranks = _compute_ranks(encode_rows(np.column_stack([ranking, means])).astype(np.float64))
        return np.asarray(ranks - (np.bincount(ranking, ranks) / sizes)[ranking])

    x, y = compute_centred_ranks(target), compute_centred_ranks(score)
    xx, xy, yy = (np.bincount(ranking, products) for products in (x * x, x * y, y * y))
    is_counted = (sizes >= MIN_RANKED_ITEMS) & (xx > 0)
    if not is_counted.any():
        return float("nan"), 0
    correlations = (xy / np.sqrt(np.where(xx * yy > 0, xx * yy, 1)))[is_counted]
    group_index = encode_rows(ranking_group[is_counted])
    group_means = np.bincount(group_index, correlations) / np.bincount(group_index)
    return float(group_means.mean()), len(group_means)


def compute_precision_at_k(k: int, target: FloatArray, score: FloatArray) -> float:
    """Return the fraction of the top `k` by `score` that are in the top `k` by `target`, averaged over ties."""
    k = min(k, len(target))
    relevant = target >= np.sort(target)[-k]
    cut = np.sort(score)[-k]
    above = score > cut
    return float((relevant[above].sum() + (k - above.sum()) * relevant[score == cut].mean()) / k)


def _compute_ranks(values: FloatArray) -> FloatArray:
    _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(counts.cumsum() - (counts - 1) / 2)[level]
