"""Fitting a blend's weights, intervals and probabilities to predictions for rows that were held out."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import log_softmax

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.metrics import ONE_SIDED_PREFIX
from graphtune.datasets.pairs.novelty import NOVELTY_LEVELS
from graphtune.models.evaluation.calibration import COVERAGE, compute_conformal_margin, fit_platt, fit_temperature
from graphtune.models.evaluation.censoring import clip_to_bounds, sample_censored_residuals
from graphtune.models.evaluation.metrics import compute_scores, get_metric_direction, to_class_logits
from graphtune.models.pairs.blend import (
    Calibration,
    average_by_learner,
    compute_relative_width,
    compute_weighted_moments,
)
from graphtune.models.pairs.held_out import HeldOutPredictions

# A unit is a held-out molecule, or a pair of known ones. Errors within a unit are correlated.
MIN_CALIBRATION_UNITS, MIN_INTERVAL_UNITS = 20, 9  # for a novelty's own calibration, and for any 90% interval
SHRINKAGE_UNITS = 20  # at this unit count, the weights are half way between the best fit and equal ones
MIN_SPREAD = 1.0  # of logits: a learner with a smaller deviation is not scaled up
MAX_FITTED_VALUES = 500_000  # rows times classes
SURROGATE_LOSS_METRICS = ("rmse", "mse", "r2", "auroc", "accuracy")  # by least squares or log loss, which overfit less
DEFAULT_UNSEEN_FACTOR = 1.5  # for a table with too few such molecules (docs/pretraining.md)
ONE_SIDED_ITERATIONS = 30
HILL_CLIMBING_STEPS = (0.4, 0.2, 0.2, 0.1, 0.1, 0.05, 0.05)


def fit_calibrations(held_out: HeldOutPredictions, metric: str | None = None) -> list[Calibration]:
    """Return one calibration per novelty level, for one target after another, with weights optimised for `metric`."""
    if metric:
        metric = metric.removeprefix(ONE_SIDED_PREFIX).removeprefix("standardised_")
    return [
        calibration
        for target_predictions in held_out.split_by_target()
        for calibration in _fit_novelties(target_predictions, metric)
    ]


def _fit_novelties(held_out: HeldOutPredictions, metric: str | None) -> list[Calibration]:
    """A level with too few units uses the next harder level's calibration. If there is none, it gets no interval."""
    if not len(held_out.pairs):
        equal_weights = dict.fromkeys(held_out.learners, 1 / len(set(held_out.learners)))
        return [Calibration(weights=equal_weights, tested=False)] * len(NOVELTY_LEVELS)
    rows = [np.flatnonzero(held_out.novelty == level) for level in range(len(NOVELTY_LEVELS))]
    unit_counts = [held_out.count_units(level_rows) for level_rows in rows]
    fitted = {
        level: _fit_calibration(held_out, rows[level], metric)
        for level, count in enumerate(unit_counts)
        if count >= MIN_INTERVAL_UNITS
    }
    calibrations = []
    for level in range(len(NOVELTY_LEVELS)):
        candidate_levels = [candidate for candidate in fitted if candidate >= level]
        if candidate_levels:
            calibrations.append(
                fitted[
                    next(
                        (
                            candidate
                            for candidate in candidate_levels
                            if unit_counts[candidate] >= MIN_CALIBRATION_UNITS
                        ),
                        candidate_levels[0],
                    )
                ]
            )
        else:
            nearest = (
                fitted[max(fitted)] if fitted else _fit_calibration(held_out, np.arange(len(held_out.pairs)), metric)
            )
            calibrations.append(nearest.model_copy(update={"tested": False, "margin": None}))
    return calibrations


def _fit_calibration(held_out: HeldOutPredictions, rows: IntArray, metric: str | None) -> Calibration:
    task, target, outputs = held_out.pairs.spec.task, held_out.pairs.target[rows], held_out.outputs[:, rows]
    censoring = held_out.pairs.select_rows(rows).censoring
    unit_count, learner_outputs = held_out.count_units(rows), average_by_learner(held_out.learners, outputs)
    stacked, scales, best_weights = np.stack(list(learner_outputs.values())), np.ones(len(learner_outputs)), np.ones(1)
    if len(learner_outputs) > 1:
        if task == "regression":
            best_weights, offset = _fit_one_sided(stacked, target, censoring), 0.0
        else:
            # Networks are more confident than trees, so the logits are first scaled to the same deviation.
            spreads = np.array([max(logits.std(), MIN_SPREAD) for logits in stacked])
            scales = spreads.min() / spreads
            stacked = (stacked.T * scales).T
            best_weights, offset = _fit_maximum_likelihood(stacked, target)
        if metric and metric not in SURROGATE_LOSS_METRICS:

            def score_weights(weights: FloatArray) -> float:
                output = clip_to_bounds(target, np.tensordot(weights, stacked, 1) + offset, censoring)
                return get_metric_direction(metric) * compute_scores(task, target, output, only_metric=metric)[metric]

            best_weights = _run_hill_climbing(best_weights, score_weights)
    fitted_fraction = unit_count / (unit_count + SHRINKAGE_UNITS)
    calibration = Calibration(
        weights=dict(
            zip(
                learner_outputs,
                (fitted_fraction * best_weights + (1 - fitted_fraction) / len(best_weights)).tolist(),
                strict=True,
            )
        ),
        scales={} if task == "regression" else dict(zip(learner_outputs, scales.tolist(), strict=True)),
    )
    mean, deviation = compute_weighted_moments(calibration, held_out.learners, outputs)
    if task == "regression":
        calibration.spread = float(np.median(deviation)) if len(outputs) > 1 else None
        residuals = (target - mean) / compute_relative_width(deviation, calibration.spread)
        if censoring is not None and (censoring == 0).sum() < min(MIN_INTERVAL_UNITS, len(rows)):
            return calibration.model_copy(update={"tested": False})  # bounds alone give no scale of the errors
        errors = np.abs(sample_censored_residuals(residuals, censoring))
        calibration.margin = compute_conformal_margin(errors, unit_count)
        if calibration.margin is not None:
            calibration.role_margins = _fit_role_margins(held_out, rows, errors, calibration.margin)
            calibration.unseen_factor = _fit_unseen_factor(held_out, rows, errors, calibration)
    elif task == "binary" and unit_count >= MIN_CALIBRATION_UNITS:
        calibration.temperature, calibration.bias = fit_platt(mean, target)
    else:
        calibration.temperature = fit_temperature(to_class_logits(mean), target)
    return calibration


def _fit_role_margins(
    held_out: HeldOutPredictions, rows: IntArray, errors: FloatArray, pooled_margin: float
) -> dict[int, float]:
    """Return a margin for each new role among `rows`. A role with few units may only widen `pooled_margin`."""
    margins = {}
    for role in (0, 1):
        has_role = held_out.new_role[rows] == role
        unit_count = held_out.count_units(rows[has_role])
        margin = compute_conformal_margin(errors[has_role], unit_count)
        if margin is not None and unit_count >= MIN_CALIBRATION_UNITS:
            margins[role] = margin
        elif unit_count:
            margins[role] = max(pooled_margin, float(np.quantile(errors[has_role], COVERAGE)))
    return margins


def _fit_unseen_factor(
    held_out: HeldOutPredictions, rows: IntArray, errors: FloatArray, calibration: Calibration
) -> float:
    """Return the factor, at least 1, by which the margins cover the `rows` with a molecule unseen in pre-training."""
    if held_out.is_unseen is None:
        return 1
    is_unseen = held_out.is_unseen[rows]
    margins = np.array([calibration.get_margin(role) for role in held_out.new_role[rows[is_unseen]].tolist()], float)
    factor = compute_conformal_margin(errors[is_unseen] / margins.clip(1e-12), held_out.count_units(rows[is_unseen]))
    return DEFAULT_UNSEEN_FACTOR if factor is None else max(factor, 1)


def _run_hill_climbing(weights: FloatArray, score: Callable[[FloatArray], float]) -> FloatArray:
    """Move the weights towards whichever learner raises the score most, in ever smaller steps."""
    for step in HILL_CLIMBING_STEPS:
        weights = max([weights, *((1 - step) * weights + step * np.eye(len(weights)))], key=score)
    return weights


def _fit_one_sided(outputs: FloatArray, target: FloatArray, censoring: IntArray | None) -> FloatArray:
    """The weights, summing to 1, with the least squared error. A satisfied bound has none."""
    weights = fit_least_squares(outputs, target)
    for _ in range(0 if censoring is None else ONE_SIDED_ITERATIONS):
        # Majorisation: the current blend is the target wherever it satisfies a bound.
        blend = weights @ outputs
        weights = fit_least_squares(outputs, target + blend - clip_to_bounds(target, blend, censoring))
    return weights


def fit_least_squares(outputs: FloatArray, target: FloatArray) -> FloatArray:
    """The weights, summing to 1, with the least squared error."""
    errors = (outputs - target).T
    errors /= np.linalg.norm(errors) or 1
    # Any positive target for the sum gives the same direction, so one more equation stands for the constraint.
    weights = nnls(np.vstack([errors, np.ones(len(outputs))]), np.r_[np.zeros(len(errors)), 1])[0]
    return np.asarray(weights / weights.sum())


def _fit_maximum_likelihood(outputs: FloatArray, target: FloatArray) -> tuple[FloatArray, float]:
    """The weights of logits, summing to 1, with the least log loss at their best temperature, and the offset then.

    Only a binary task has an offset. Networks are biased towards the negative class for new molecules.
    """
    rows = np.random.default_rng(0).permutation(len(target))[: MAX_FITTED_VALUES // outputs[0, 0].size]
    constant = np.full_like(outputs[0, rows], outputs.ndim == 2)
    logits = np.stack([to_class_logits(output) for output in (*outputs[:, rows], constant)])
    one_hot_target = np.eye(logits.shape[2])[target[rows].astype(np.int64)]

    def compute_loss(weights: FloatArray) -> tuple[float, FloatArray]:
        log_p = log_softmax(np.tensordot(weights, logits, 1), axis=1)
        return -np.sum(one_hot_target * log_p) / len(rows), np.tensordot(
            logits, np.exp(log_p) - one_hot_target, 2
        ) / len(rows)

    start, bounds = np.r_[np.full(len(outputs), 1 / len(outputs)), 0], [(1e-6, 20)] * len(outputs) + [(-20, 20)]
    *weights, offset = minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return np.array(weights) / sum(weights), float(offset / sum(weights))
