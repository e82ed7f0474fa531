"""Which settings affect the validation metric, and which trials are within noise of the best (docs/effects.md)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from scipy.special import stdtrit

from graphtune.datasets.graphs.packed import FloatArray
from graphtune.models.evaluation.metrics import get_metric_direction
from graphtune.search_spaces.schema import ParamValue
from graphtune.tuner.parameter_space import ParameterSpace, is_numeric
from graphtune.tuner.search.additive_model import (
    AdditiveModel,
    ErrorTerm,
    compute_max_contrast_p_value,
    estimate_noise_scales,
)
from graphtune.tuner.search.score_table import Level, ScoreTable, build_score_tables, list_levels, list_varied_names
from graphtune.tuner.store.selection import compute_mean_score, rank_points
from graphtune.tuner.store.trial_log import Trial

ALPHA = 0.05
# The sampler returns to lucky values. With one seed, that makes the true error rate twice the nominal one.
SINGLE_SEED_ALPHA = ALPHA / 2
MIN_DEGREES_OF_FREEDOM = 4
# A later epoch has fewer trials. It is used if its standard errors are at most this many times the smallest,
MAX_STANDARD_ERROR_RATIO = 1.1
SUFFICIENT_STANDARD_ERROR = 0.5  # or at most this many noise deviations


@dataclass(frozen=True)
class ValueEffect:
    """The metric at `value` minus that at the best value, with its interval. None if there are too few trials."""

    value: ParamValue  # for a bin of a range, its median
    bin: tuple[ParamValue, ParamValue] | None = None  # its smallest and largest tried values
    difference: float | None = None
    lower: float | None = None
    upper: float | None = None


@dataclass(frozen=True)
class Effect:
    epoch: int | None  # at which the trials were compared; None if there are too few
    significant: bool
    values: list[ValueEffect]


@dataclass(frozen=True)
class WinnerComparison:
    tied_trials: list[Trial]  # the winner first
    lead: float | None  # of its mean score over the next completed point's; None if there is none
    margin: float | None  # the largest lead that noise explains; None if there are too few trials
    is_margin_lower_bound: bool = False  # then `margin` can show a tie, but not a clear lead

    @property
    def is_clear(self) -> bool | None:
        if self.lead is None or self.margin is None or (self.is_margin_lower_bound and self.lead > self.margin):
            return None
        return self.lead > self.margin


def compute_effects(trials: Sequence[Trial], parameter_space: ParameterSpace, metric: str) -> dict[str, Effect]:
    """Return the effect of each varied setting, adjusted for the others."""
    names, tables = list_varied_names(parameter_space, trials), build_score_tables(trials, metric)
    noise_scales = [estimate_noise_scales(table.build_design(parameter_space, names), table.scores) for table in tables]
    effects = {}
    for name in names:
        levels = list_levels(parameter_space, name, (trial.params for trial in trials))
        other_names = [other_name for other_name in names if other_name != name]
        fits = [
            _LevelFit(table, table.build_design(parameter_space, other_names), name, levels, scales)
            for table, scales in zip(tables, noise_scales, strict=True)
        ]
        if fit := _select_latest_fit(fits):
            is_ordered = is_numeric(parameter_space.distributions[name])
            effects[name] = fit.compute_effect(get_metric_direction(metric), is_ordered)
        else:
            effects[name] = Effect(None, False, list(map(_create_value_effect, levels)))
    return effects


def select_tied_trials(trials: Sequence[Trial], parameter_space: ParameterSpace, metric: str) -> list[Trial]:
    """Return the winner, then the best repeat of each completed point that is within noise of it, best first.

    If there are too few trials to estimate the noise, only the winner is returned.
    """
    effects = compute_effects(trials, parameter_space, metric)
    return compare_with_winner(trials, parameter_space, metric, effects).tied_trials


def compare_with_winner(
    trials: Sequence[Trial], parameter_space: ParameterSpace, metric: str, effects: dict[str, Effect]
) -> WinnerComparison:
    """Compare the best point with the other completed points.

    The test is two-sided, which keeps its level although the winner was selected for its score.
    """
    points = rank_points(trials)
    if not points:
        return WinnerComparison([], None, None)
    winner = points[0]
    rivals = [repeats for repeats in points[1:] if all(trial.status == "completed" for trial in repeats)]
    leads = [compute_mean_score(winner) - compute_mean_score(repeats) for repeats in rivals]
    margin, is_lower_bound = None, False
    if estimate := _estimate_final_noise(trials, parameter_space, metric, effects):
        noise, epoch = estimate
        # Trials with one seed follow almost the same path in early epochs, and diverge only later.
        is_lower_bound = len(winner) == 1 and epoch < winner[0].epoch_count
        margin = float(stdtrit(noise.degrees_of_freedom, 1 - ALPHA / 2)) * math.sqrt(2 * noise.variance / len(winner))
    tied_trials = [
        repeats[0] for repeats, lead in zip(rivals, leads, strict=True) if margin is not None and lead <= margin
    ]
    return WinnerComparison([winner[0], *tied_trials], min(leads, default=None), margin, is_lower_bound)


def _estimate_final_noise(
    trials: Sequence[Trial], parameter_space: ParameterSpace, metric: str, effects: dict[str, Effect]
) -> tuple[ErrorTerm, int] | None:
    """Return the noise of a good trial's score at the latest epoch that has enough trials, and that epoch.

    Without repeats, it is the variation that remains after the settings that may matter are accounted for.
    """
    names = [name for name, effect in effects.items() if effect.significant or effect.epoch is None]
    for table in reversed(build_score_tables(trials, metric)):
        design = table.build_design(parameter_space, names)
        model = AdditiveModel(design, table.scores, estimate_noise_scales(design, table.scores))
        noise = model.seed_noise if model.seed_count > 1 else model.lack_of_fit
        if noise.degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM:
            return noise, table.epoch
    return None


class _LevelFit:
    """The `levels` of the setting `name` at one epoch, adjusted for the columns of `other_design`."""

    def __init__(
        self, table: ScoreTable, other_design: FloatArray, name: str, levels: list[Level], noise_scales: FloatArray
    ) -> None:
        self.epoch, self.levels = table.epoch, levels
        design = np.hstack([other_design, table.encode_levels(name, levels)])
        self.model = AdditiveModel(design, table.scores, noise_scales)
        self.columns = slice(other_design.shape[1], None)
        selectors = np.eye(design.shape[1])[self.columns]
        comparable_groups = [
            [index for index, selector in enumerate(selectors) if self.model.is_estimable(selector - reference)]
            for reference in selectors
        ]
        self.indices = max(comparable_groups, key=len, default=[])  # of the levels that can be compared
        selectors = selectors[self.indices]
        self.means = selectors @ self.model.coefficients
        self.unit_covariance = selectors @ self.model.unit_covariance @ selectors.T

    @property
    def is_usable(self) -> bool:
        return len(self.indices) > 1 and self.model.pooled_error.degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM

    @property
    def unit_standard_errors(self) -> FloatArray:
        """[levels, levels]: of each difference, for a noise variance of 1."""
        variances = np.diag(self.unit_covariance)
        return np.asarray(np.sqrt(np.maximum(variances[:, None] + variances - 2 * self.unit_covariance, 0)))

    @property
    def typical_standard_error(self) -> float:
        standard_errors = self.unit_standard_errors
        return float(np.median([standard_errors[pair] for pair in combinations(range(len(self.indices)), 2)]))

    def compute_effect(self, direction: float, is_ordered: bool) -> Effect:
        """The intervals hold for all pairs of levels at once (Tukey and Kramer), so also against the best level."""
        error, best_index = self.model.estimate_error(self.columns), int(self.means.argmax())
        alpha = ALPHA if self.model.seed_count > 1 else SINGLE_SEED_ALPHA
        critical_value = _get_tukey_critical_value(len(self.indices), error.degrees_of_freedom, alpha)
        half_widths = critical_value * math.sqrt(error.variance) * self.unit_standard_errors[best_index]
        differences = direction * (self.means - self.means[best_index]) + 0.0  # adding 0.0 turns -0.0 into 0.0
        values = list(map(_create_value_effect, self.levels))
        for index, difference, half_width in zip(self.indices, differences.tolist(), half_widths.tolist(), strict=True):
            values[index] = _create_value_effect(
                self.levels[index], difference, difference - half_width, difference + half_width
            )
        return Effect(self.epoch, self._compute_p_value(error, is_ordered) < alpha, values)

    def _compute_p_value(self, error: ErrorTerm, is_ordered: bool) -> float:
        """Test whether one level differs from the rest, or for ordered levels the lower ones from the higher ones."""
        level_count = len(self.indices)
        patterns = np.vstack([np.eye(level_count), np.tri(level_count)[1:-2]]) if is_ordered else np.eye(level_count)
        return compute_max_contrast_p_value(self.means, self.unit_covariance, patterns, error)


def _select_latest_fit(fits: Sequence[_LevelFit]) -> _LevelFit | None:
    """Return the latest fit that compares the most levels precisely enough. The effect's size plays no part."""
    usable_fits = [fit for fit in fits if fit.is_usable]
    if not usable_fits:
        return None
    level_count = max(len(fit.indices) for fit in usable_fits)
    usable_fits = [fit for fit in usable_fits if len(fit.indices) == level_count]
    smallest = min(fit.typical_standard_error for fit in usable_fits)
    limit = max(MAX_STANDARD_ERROR_RATIO * smallest, SUFFICIENT_STANDARD_ERROR)
    return next(fit for fit in reversed(usable_fits) if fit.typical_standard_error <= limit)


def _create_value_effect(level: Level, *estimates: float) -> ValueEffect:
    return ValueEffect(level[len(level) // 2], (level[0], level[-1]) if len(level) > 1 else None, *estimates)


@cache
def _get_tukey_critical_value(level_count: int, degrees_of_freedom: int, alpha: float) -> float:
    from scipy.stats import studentized_range  # slow to import

    return float(studentized_range.ppf(1 - alpha, level_count, degrees_of_freedom)) / math.sqrt(2)
