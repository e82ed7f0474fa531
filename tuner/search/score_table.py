"""The scores of a search's points at equal epochs, and the design matrices of their settings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray
from graphtune.search_spaces.schema import Params, ParamValue, Range
from graphtune.tuner.parameter_space import ParameterSpace, is_numeric
from graphtune.tuner.store.selection import group_repeats
from graphtune.tuner.store.trial_log import Trial

BIN_COUNT = 3  # of a range

Level = tuple[ParamValue, ...]  # one listed value, or the sorted values in one bin of a range


@dataclass(frozen=True)
class ScoreTable:
    epoch: int
    params: list[Params]
    scores: FloatArray  # [points, seeds]: the best signed score up to `epoch`

    def encode_levels(self, name: str, levels: Sequence[Level]) -> FloatArray:
        """Return [points, levels]: centred indicators. A point where `name` is inactive is at the mean, 0."""
        indicators = np.array([[params.get(name) in level for level in levels] for params in self.params], float)
        return _centre_columns(indicators, indicators.any(1))

    def build_design(self, parameter_space: ParameterSpace, names: Iterable[str]) -> FloatArray:
        """Return the intercept, and columns for each of `names`: indicators for a list, a quadratic for a range."""
        columns = [np.ones((len(self.params), 1))]
        for name in names:
            distribution = parameter_space.distributions[name]
            if isinstance(distribution, Range):
                values = [float(params.get(name, distribution.low)) for params in self.params]
                powers = np.array(list(map(distribution.to_fraction, values)))[:, None] ** [1, 2]
                columns.append(_centre_columns(powers, np.array([name in params for params in self.params])))
            else:
                columns.append(self.encode_levels(name, list_levels(parameter_space, name, self.params)))
        return np.hstack(columns)


def build_score_tables(trials: Sequence[Trial], metric: str) -> list[ScoreTable]:
    """Return a table for each epoch after which points drop out, earliest first.

    A table has the points whose repeats all reached its epoch. A completed trial keeps its score at later epochs.
    """
    points = [sorted(repeats, key=lambda trial: trial.repeat) for repeats in group_repeats(trials)]
    seed_count = max(map(len, points), default=0)
    points = [repeats for repeats in points if sum(bool(trial.best_epoch) for trial in repeats) == seed_count]
    if not points:
        return []
    last_epoch = max(trial.epoch_count for repeats in points for trial in repeats)
    curves = np.full((len(points), seed_count, last_epoch + 1), np.nan)
    for point_curves, repeats in zip(curves, points, strict=True):
        for curve, trial in zip(point_curves, repeats, strict=True):
            results = [result for result in trial.curve if result.val]
            curve[[result.epoch for result in results]] = [result.get_signed_score(metric) for result in results]
            end = last_epoch if trial.status == "completed" else results[-1].epoch
            curve[: end + 1] = np.fmax.accumulate(curve[: end + 1])
    has_scores = np.isfinite(curves).all(1)  # [points, epochs]
    is_last = has_scores & ~np.pad(has_scores[:, 1:], ((0, 0), (0, 1)))
    return [
        ScoreTable(
            int(epoch),
            [points[index][0].params for index in np.flatnonzero(has_scores[:, epoch])],
            curves[has_scores[:, epoch], :, epoch],
        )
        for epoch in np.flatnonzero(is_last.any(0))
    ]


def list_varied_names(parameter_space: ParameterSpace, trials: Sequence[Trial]) -> list[str]:
    """Return the searched settings, and those that only a control trial varies."""
    return [
        name
        for name in parameter_space.param_names
        if name in parameter_space.searched_distributions
        or len({trial.params[name] for trial in trials if name in trial.params}) > 1
    ]


def list_levels(parameter_space: ParameterSpace, name: str, params_list: Iterable[Params]) -> list[Level]:
    """Return the listed values of `name` with any others in `params_list`, or for a range equally filled bins."""
    distribution = parameter_space.distributions[name]
    tried_values = [params[name] for params in params_list if name in params]
    if isinstance(distribution, Range):
        bins = np.array_split(np.array(sorted(set(tried_values))), BIN_COUNT)
        return [tuple(values.tolist()) for values in bins if len(values)]
    values = list(dict.fromkeys([*distribution, *tried_values]))
    return [(value,) for value in (sorted(values) if is_numeric(distribution) else values)]


def _centre_columns(columns: FloatArray, is_active: np.ndarray) -> FloatArray:
    means = columns[is_active].sum(0) / max(is_active.sum(), 1)
    return np.asarray((columns - means) * is_active[:, None])
