"""Scores of outputs for pairs."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.metrics import ONE_SIDED_PREFIX
from graphtune.datasets.pairs.data import Pairs, mask_bounds
from graphtune.datasets.pairs.novelty import NOVELTY_LEVELS, format_role_labels
from graphtune.datasets.splits import encode_rows, group_systems
from graphtune.models.evaluation.censoring import clip_to_bounds, fit_censored_normal, score_bounds
from graphtune.models.evaluation.metrics import compute_grouped_spearman, compute_multi_target_scores, compute_scores
from graphtune.models.evaluation.thresholds import fit_threshold

GroupScores = dict[str, dict[str, float]]  # per group of rows, the number of `rows` and their scores


def score_pairs(pairs: Pairs, output: FloatArray, only_metric: str | None = None) -> dict[str, float]:
    """With bounds, the ordinary metrics cover the exact values only, and are omitted if there are none."""
    if only_metric and only_metric.startswith(ONE_SIDED_PREFIX):
        return _score_one_sided(pairs, output, only_metric.removeprefix(ONE_SIDED_PREFIX))
    if pairs.censoring is None:
        return _score_exact_values(pairs, output, only_metric)
    exact = replace(pairs, target=mask_bounds(pairs.target, pairs.censoring))
    rows = _find_labelled_rows(exact.target)
    scores = _score_exact_values(exact.select_rows(rows), output[rows], only_metric) if len(rows) else {}
    if only_metric:
        return scores or {only_metric: np.nan}
    return scores | _score_one_sided(pairs, output) | score_bounds(pairs.target, output, pairs.censoring)


def compute_reported_scores(pairs: Pairs, output: FloatArray) -> dict[str, float]:
    """Return `score_pairs`, and the scores that are too slow for each epoch or bootstrap resample."""
    return score_pairs(pairs, output) | score_within_molecules(pairs, output)


def score_within_molecules(pairs: Pairs, output: FloatArray) -> dict[str, float]:
    """Return `within_spearman`, the mean correlation over a molecule's partners, and the number of `ranked_molecules`.

    Partners are compared under equal conditions only, and all compositions of a mixture count as one partner. Each
    molecule of an unordered row is ranked for. Bounds are skipped. The result is empty if no molecule counts.
    """
    spec = pairs.spec
    if spec.task != "regression" or spec.single or spec.queries:
        return {}
    members = pairs.get_side_members(0)
    rows, molecule = np.unique(np.column_stack([np.indices(members.shape)[0].ravel(), members.ravel()]), axis=0).T
    partner, condition = group_systems(pairs.members)[rows], encode_rows(pairs.extra)[rows]
    targets, outputs = (np.atleast_2d(array[rows].T) for array in (mask_bounds(pairs.target, pairs.censoring), output))
    results = [
        compute_grouped_spearman(*(array[~np.isnan(target)] for array in (target, score, molecule, partner, condition)))
        for target, score in zip(targets, outputs, strict=True)
    ]
    if not (correlations := [correlation for correlation, count in results if count]):
        return {}
    return {"within_spearman": fmean(correlations), "ranked_molecules": max(count for _, count in results)}


def _score_one_sided(pairs: Pairs, output: FloatArray, only_metric: str | None = None) -> dict[str, float]:
    scores = _score_exact_values(pairs, clip_to_bounds(pairs.target, output, pairs.censoring), only_metric)
    return {ONE_SIDED_PREFIX + name: value for name, value in scores.items()}


def _find_labelled_rows(target: FloatArray) -> IntArray:
    return np.flatnonzero(~np.isnan(np.atleast_2d(target.T)).all(0))


def _score_exact_values(pairs: Pairs, output: FloatArray, only_metric: str | None) -> dict[str, float]:
    spec = pairs.spec
    if spec.targets:
        return compute_multi_target_scores(spec.task, spec.targets, pairs.target, output, only_metric=only_metric)
    return compute_scores(spec.task, pairs.target, output, pairs.first if spec.queries else None, only_metric)


def fit_constant_output(train: Pairs) -> FloatArray:
    """Return the best output for one row that ignores its molecules: the mean, or the classes' log-odds."""
    if train.censoring is not None:
        columns = zip(np.atleast_2d(train.target.T), np.atleast_2d(train.censoring.T), strict=True)
        known = [(target[~np.isnan(target)], censoring[~np.isnan(target)]) for target, censoring in columns]
        means = [fit_censored_normal(target, censoring)[0] if len(target) else 0 for target, censoring in known]
        return np.reshape(means, train.target.shape[1:])
    if train.spec.task == "regression":
        return np.asarray(np.ma.filled(np.ma.masked_invalid(train.target).mean(0), 0))
    if train.spec.task == "binary":
        return np.asarray(np.log1p((train.target == 1).sum(0)) - np.log1p((train.target == 0).sum(0)))
    counts = np.bincount(train.target.astype(np.int64), minlength=len(train.spec.classes)) + 1
    return np.asarray(np.log(counts / counts.sum()))


def fit_thresholds(held_out: Pairs, output: FloatArray, metric: str) -> list[float]:
    """Return a decision threshold on `output` for each binary target, or an empty list for other tasks."""
    if held_out.spec.task != "binary":
        return []
    return [
        fit_threshold(pairs.target, output[rows, index] if held_out.spec.targets else output, metric)
        for index, (rows, pairs) in enumerate(held_out.iterate_targets())
    ]


def subtract_thresholds(output: FloatArray, thresholds: Sequence[float]) -> FloatArray:
    """Shift `output` so that each target's threshold is at 0, where the metrics expect it."""
    return output - np.array(thresholds) if thresholds else output


def compute_validation_scores(pairs: Pairs, output: FloatArray) -> dict[str, float]:
    """Return NaN scores if `output` is not finite. An undefined AUROC, as of a fold with one class, becomes 0.5."""
    scores = score_pairs(pairs, output)
    if not np.isfinite(output).all():
        return dict.fromkeys(scores, np.nan)
    return {name: 0.5 if np.isnan(value) else value for name, value in scores.items()}


def compute_coverage(pairs: Pairs, output: FloatArray, margin: FloatArray) -> float | None:
    """Return the fraction of the exact targets within `margin` of `output`, or None if none has an interval."""
    target = mask_bounds(pairs.target, pairs.censoring)
    has_interval = ~np.isnan(margin + target)
    if not has_interval.any():
        return None
    return float(np.mean(np.abs(output - target)[has_interval] <= margin[has_interval]))


def score_by_novelty(
    pairs: Pairs, output: FloatArray, novelty: IntArray, margin: FloatArray | None = None
) -> GroupScores:
    """Score each level that occurs in `novelty`. With `margin`, the scores include `coverage`."""
    return _score_groups(pairs, output, novelty, NOVELTY_LEVELS, margin)


def score_by_new_role(
    pairs: Pairs, output: FloatArray, new_role: IntArray, margin: FloatArray | None = None
) -> GroupScores:
    """Score each role that occurs in `new_role`. With `margin`, the scores include `coverage`."""
    return _score_groups(pairs, output, new_role, format_role_labels(pairs.spec.roles), margin)


def _score_groups(
    pairs: Pairs, output: FloatArray, group: IntArray, labels: Sequence[str], margin: FloatArray | None
) -> GroupScores:
    """`group` has an index into `labels` for each value of `pairs.target`. An undefined score is omitted."""
    scores_by_label = {}
    for index, label in enumerate(labels):
        group_pairs = replace(pairs, target=np.where(group == index, pairs.target, np.nan))
        rows = _find_labelled_rows(group_pairs.target)
        if not len(rows):
            continue
        scores = compute_reported_scores(group_pairs.select_rows(rows), output[rows])
        if margin is not None and (coverage := compute_coverage(group_pairs, output, margin)) is not None:
            scores["coverage"] = coverage
        scores_by_label[label] = {"rows": len(rows)} | {name: x for name, x in scores.items() if np.isfinite(x)}
    return scores_by_label
