"""A model's test outputs beside its baselines', with bootstrap intervals, and as a plot."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from graphtune.datasets.config import Task
from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.models.evaluation.metrics import format_metric_name, get_metric_direction
from graphtune.models.family import BaselineResult, EvaluationResult, Plot

RESAMPLE_COUNT = 200
MIN_UNITS = 10  # with fewer, a bootstrap interval is too narrow for its nominal coverage
MAX_UNDEFINED_FRACTION = 0.05  # of the resamples, as those that lack a class
MAX_PLOT_POINTS = 2000
WORST_ROW_COUNT = 10


def compare_with_baselines(
    score: Callable[[FloatArray, IntArray], dict[str, float]],
    output: FloatArray,
    baselines: Mapping[str, FloatArray],
    units: IntArray,
    metric: str,
    score_all_rows: Callable[[FloatArray], dict[str, float]] | None = None,
) -> dict[str, Any]:
    """Return an `EvaluationResult`'s `test`, `interval` and `baselines`.

    `score` takes outputs and the rows to count; `score_all_rows` may add scores that need all rows.
    `units` is as for `iterate_resamples`. The intervals are None if the test set is too small to give any.
    """
    score_all_rows = score_all_rows or (lambda values: score(values, np.arange(len(units))))

    def score_resamples(values: FloatArray) -> FloatArray:
        if len(np.unique(units)) < MIN_UNITS:
            return np.full(RESAMPLE_COUNT, np.nan)
        return np.array([score(values, rows)[metric] if len(rows) else np.nan for rows in iterate_resamples(units)])

    model_scores = score_resamples(output)
    baseline_results = {
        name: BaselineResult(
            test=score_all_rows(baseline_output),
            gain=_compute_confidence_interval(
                get_metric_direction(metric) * (model_scores - score_resamples(baseline_output))
            ),
        )
        for name, baseline_output in baselines.items()
    }
    return {
        "test": score_all_rows(output),
        "interval": _compute_confidence_interval(model_scores),
        "baselines": baseline_results,
    }


def iterate_resamples(units: IntArray) -> Iterator[IntArray]:
    """Yield the row indices of each bootstrap resample. They are the same in every call.

    `units` is [rows], or [rows, 2] where a row may belong to two. Units are drawn with replacement, and a row comes as
    often as the product of its distinct units' counts (Owen's pigeonhole bootstrap).
    """
    rng = np.random.default_rng(0)
    distinct, codes = np.unique(units, return_inverse=True)
    codes = codes.reshape(len(units), -1)
    first_unit, second_unit = codes[:, 0], codes[:, -1]
    for _ in range(RESAMPLE_COUNT):
        counts = np.bincount(rng.integers(len(distinct), size=len(distinct)), minlength=len(distinct))
        yield np.repeat(
            np.arange(len(units)), counts[first_unit] * np.where(first_unit == second_unit, 1, counts[second_unit])
        )


def summarize_comparison(result: EvaluationResult, metric: str) -> str:
    """Compare the model with its strongest baseline, and a blend also with its best single learner."""
    sentences = []
    for is_learner in (False, True):
        baselines = {
            name: baseline for name, baseline in result.baselines.items() if (name in result.learners) == is_learner
        }
        if baselines:
            name = max(baselines, key=lambda name: get_metric_direction(metric) * baselines[name].test[metric])
            title = f"its best single learner, {name}" if is_learner else f"the {name} baseline"
            sentences.append(_describe_gain(result.test[metric], baselines[name], title, metric))
    return " ".join(sentences)


def _describe_gain(model_score: float, baseline: BaselineResult, title: str, metric: str) -> str:
    baseline_score, name = baseline.test[metric], format_metric_name(metric)
    if baseline.gain is None:
        return (
            f"Too few test rows or held-out molecules to tell whether the model beats {title}: "
            f"{name} {model_score:.3g} against {baseline_score:.3g}."
        )
    gain, (low, high) = get_metric_direction(metric) * (model_score - baseline_score), baseline.gain
    if gain == low == high == 0:
        return f"The model scores the same as {title}: {name} {model_score:.3g}."
    if gain <= 0:
        relation = "is behind" if high < 0 else "is not ahead of"
        interval = f"95% interval {0 - high:.3g} to {0 - low:.3g}"
        return f"The model {relation} {title}: {name} worse by {0 - gain:.3g} ({interval})."
    relation = "beats" if low > 0 else "is not clearly ahead of"
    return f"The model {relation} {title}: {name} better by {gain:.3g} (95% interval {low:.3g} to {high:.3g})."


def build_prediction_plot(task: Task, name: str, target: FloatArray, output: FloatArray) -> Plot:
    if task == "regression":
        rows = np.random.default_rng(0).permutation(len(target))[:MAX_PLOT_POINTS]
        return Plot(x_label=name, y_label="predicted", x=target[rows].tolist(), y=output[rows].tolist())
    if task == "binary":
        truth = target[np.argsort(-output)]
        steps = np.linspace(0, len(target), min(MAX_PLOT_POINTS, len(target) + 1)).round().astype(np.int64)
        x, y = (np.r_[0, hits.cumsum() / hits.sum()][steps].tolist() for hits in (1 - truth, truth))
        return Plot(x_label="false positive rate", y_label="true positive rate", x=x, y=y, line=True)
    predicted, labels = output.argmax(1), np.unique(target)
    recall = [float(np.mean(predicted[target == label] == label)) for label in labels]
    precision = [
        float(np.sum(target[predicted == label] == label) / max(1, np.sum(predicted == label))) for label in labels
    ]
    return Plot(x_label="recall of each class", y_label="precision of each class", x=recall, y=precision)


def _compute_confidence_interval(resampled_scores: FloatArray) -> tuple[float, float] | None:
    if np.isnan(resampled_scores).mean() > MAX_UNDEFINED_FRACTION:
        return None
    low, high = np.nanquantile(resampled_scores, [0.025, 0.975])
    return float(low), float(high)
