"""Proposes untried params, with Optuna's TPE over ranges and list indices."""

import warnings
from collections.abc import Sequence
from functools import cache

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from graphtune.search_spaces.schema import Distribution, Params, ParamValue, Range
from graphtune.tuner.parameter_space import ParameterSpace, is_numeric
from graphtune.tuner.process_state import suppress_logging
from graphtune.tuner.store.selection import compute_mean_score, get_best_trial, group_repeats
from graphtune.tuner.store.trial_log import Trial

STARTUP_TRIALS = 5
# The size of TPE's "good" group. Optuna's default of 10% is a single, noisy trial in a short search.
GOOD_TRIAL_FRACTION, MAX_GOOD_TRIALS = 0.3, 25
CANDIDATE_COUNT = 256  # random samples, of which the nearest untried one replaces a repeated suggestion


class Sampler:
    """Encodes params as one coordinate per searched distribution: a list index, or a fraction of a range."""

    @suppress_logging("optuna")
    def __init__(self, parameter_space: ParameterSpace, initial_params: Sequence[Params], seed: int) -> None:
        self.parameter_space = parameter_space
        self.initial_params = initial_params
        self.seed = seed
        self.searched_distributions = parameter_space.searched_distributions
        self.optuna_distributions = {
            name: _to_optuna_distribution(distribution) for name, distribution in self.searched_distributions.items()
        }
        self._study = optuna.create_study(direction="maximize")
        self._recorded_trials: set[int] = set()
        self._coordinates = self._encode_params_matrix(parameter_space.enumerated_params or parameter_space.grid_params)
        self._get_stack_key = cache(lambda point_key: parameter_space.build_config(dict(point_key)).stack_key)

    def contains_params(self, params: Params) -> bool:
        """Whether `params` lie in the space. A follow-up trial's do not."""
        return self.parameter_space.find_nearest_params(params) == params

    @suppress_logging("optuna")
    def propose_params(self, trials: Sequence[Trial], stack_params: Params | None = None) -> Params | None:
        """Return params that none of `trials` has, and that can stack with `stack_params`.

        If there are none, return None for a stack. Otherwise repeat a point: a narrow range has few rounded values.
        The initial params come first, then params that cover every listed value, and then TPE's suggestions.
        The result depends only on the arguments and the seed.
        """
        tried_keys = {trial.point_key for trial in trials}
        stack_key = None if stack_params is None else self._get_stack_key(tuple(stack_params.items()))

        def is_allowed(params: Params) -> bool:
            key = tuple(params.items())
            return key not in tried_keys and (stack_key is None or self._get_stack_key(key) == stack_key)

        if (params := next(filter(is_allowed, self.initial_params), None)) is not None:
            return params
        rng = np.random.default_rng([self.seed, len(trials)])
        suggestion = self._cover_values(trials, self._ask_tpe(trials, rng), rng)
        shared_coordinates = self._encode_shared_params(stack_params or {})
        if is_allowed(params := self._decode_params(suggestion | shared_coordinates)):
            return params
        if candidates := self.parameter_space.enumerated_params:
            coordinates = self._coordinates
        else:
            samples = (self._sample_coordinates(rng) | shared_coordinates for _ in range(CANDIDATE_COUNT))
            candidates = list(map(self._decode_params, samples))
            coordinates = self._encode_params_matrix(candidates)
        offsets = np.abs(coordinates - [suggestion[name] for name in self.searched_distributions])
        offsets = np.where(list(map(is_numeric, self.searched_distributions.values())), offsets, offsets.clip(max=1))
        distances = np.nansum(offsets, axis=1) + rng.random(len(candidates)) / 2
        nearest_candidates = (candidates[index] for index in distances.argsort())
        return next(filter(is_allowed, nearest_candidates), params if stack_params is None else None)

    def _ask_tpe(self, trials: Sequence[Trial], rng: np.random.Generator) -> dict[str, float]:
        for repeats in group_repeats(trials):
            if repeats[0].number not in self._recorded_trials and all(trial.status for trial in repeats):
                self._recorded_trials.add(repeats[0].number)
                # Inactive params get random coordinates, since any value would give the same score.
                coordinates = self._sample_coordinates(np.random.default_rng([self.seed, repeats[0].number]))
                coordinates |= self._encode_params(repeats[0].params)
                score = compute_mean_score(repeats)
                self._study.add_trial(
                    optuna.create_trial(params=coordinates, distributions=self.optuna_distributions, value=score)
                )
        self._study.sampler = _create_tpe_sampler(int(rng.integers(2**31)))
        suggestion = self._study.ask(self.optuna_distributions)
        self._study.tell(suggestion, state=optuna.trial.TrialState.FAIL)  # TPE must fit only trials that ran
        return dict(suggestion.params)

    def _cover_values(
        self, trials: Sequence[Trial], coordinates: dict[str, float], rng: np.random.Generator
    ) -> dict[str, float]:
        """Move `coordinates` to an untried value of the first list that has one.

        The other lists take the values of the best trial, so that the new value is compared on good settings and
        its effect is not confounded with that of another new value.
        """
        lists = {name: values for name, values in self.searched_distributions.items() if isinstance(values, list)}
        for name, values in lists.items():
            tried_values = {trial.params.get(name) for trial in trials}
            if untried_values := [value for value in values if value not in tried_values]:
                break
        else:
            return coordinates
        best_trial, value = get_best_trial(trials), untried_values[rng.integers(len(untried_values))]
        reference_params = best_trial.params if best_trial else next(iter(self.initial_params), {})
        params = self._decode_params(coordinates) | reference_params | {name: value}
        if name not in self.parameter_space.find_nearest_params(params):
            # The param is inactive, as tau is under the variant cgib. Use the nearest point at which it is active.
            params = self.parameter_space.find_grid_params_with(name, value, params)
        return coordinates | self._encode_params({name: params[name] for name in lists if name in params})

    def _encode_shared_params(self, stack_params: Params) -> dict[str, float]:
        """Return the coordinates of those `stack_params` that all trials of a stack must share."""
        stackable_settings = self.parameter_space.config_class.stackable_settings
        return self._encode_params(
            {name: value for name, value in stack_params.items() if name not in stackable_settings}
        )

    def _sample_coordinates(self, rng: np.random.Generator) -> dict[str, float]:
        return {
            name: rng.random() if isinstance(distribution, Range) else int(rng.integers(len(distribution)))
            for name, distribution in self.searched_distributions.items()
        }

    def _decode_params(self, coordinates: dict[str, float]) -> Params:
        return self.parameter_space.find_nearest_params(
            {
                name: _decode_value(distribution, coordinates[name])
                for name, distribution in self.searched_distributions.items()
            }
        )

    def _encode_params(self, params: Params) -> dict[str, float]:
        return {
            name: distribution.to_fraction(float(params[name]))
            if isinstance(distribution, Range)
            else distribution.index(params[name])
            for name, distribution in self.searched_distributions.items()
            if name in params
        }

    def _encode_params_matrix(self, params_list: Sequence[Params]) -> np.ndarray:
        rows = [
            [coordinates.get(name, np.nan) for name in self.searched_distributions]
            for coordinates in map(self._encode_params, params_list)
        ]
        return np.array(rows).reshape(len(params_list), -1)


def _create_tpe_sampler(seed: int) -> optuna.samplers.TPESampler:
    def count_good_trials(trial_count: int) -> int:
        return min(max(1, round(GOOD_TRIAL_FRACTION * trial_count)), MAX_GOOD_TRIALS)

    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Optuna 6 drops `gamma`
        return optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIALS, gamma=count_good_trials, seed=seed)


def _to_optuna_distribution(distribution: Distribution) -> BaseDistribution:
    if isinstance(distribution, Range):
        return FloatDistribution(0, 1)
    return (
        IntDistribution(0, len(distribution) - 1)
        if is_numeric(distribution)
        else CategoricalDistribution(range(len(distribution)))
    )


def _decode_value(distribution: Distribution, coordinate: float) -> ParamValue:
    return (
        distribution.interpolate_value(coordinate) if isinstance(distribution, Range) else distribution[int(coordinate)]
    )
