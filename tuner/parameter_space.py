"""The searched distributions and the fixed settings of a search."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

from pydantic import ValidationError

from graphtune.errors import InputError, make_unknown_name_error, quote_text
from graphtune.models.config import TrainConfig
from graphtune.search_spaces.schema import (
    Condition,
    ConditionalDistribution,
    DatasetEntry,
    Distribution,
    Params,
    ParamValue,
    Preset,
    Range,
)
from graphtune.tuner.values import to_list

MAX_COMBINATIONS = 100_000
MAX_ENUMERATED_INTEGERS = 8  # an integer range of at most this size becomes a list
BATCH_SIZE_RANGE = (32, 512)
MIN_EPOCHS = 3


@dataclass(frozen=True)
class ParameterSpace:
    config_class: type[TrainConfig]
    settings: Params
    distributions: dict[str, Distribution]  # numeric lists are sorted
    conditions: dict[str, Condition] = field(default_factory=dict)

    def build_config(self, params: Params) -> TrainConfig:
        return self.config_class.model_validate(self.settings | params)

    def drop_inactive_params(self, params: Params) -> Params:
        """Return `params` without those whose condition fails, or that the resulting config ignores."""
        config = self.build_config(params)
        unmet_names = {
            name
            for name, condition in self.conditions.items()
            if any(getattr(config, other) not in values for other, values in condition.items())
        }
        return {
            name: params[name]
            for name in self.distributions
            if name in params and name not in config.get_inactive_settings() | unmet_names
        }

    @cached_property
    def grid_params(self) -> list[Params]:
        """Every combination of the listed values, with each range at its upper bound."""
        return self._combine_values([_list_values(distribution) for distribution in self.distributions.values()])

    @cached_property
    def enumerated_params(self) -> list[Params] | None:
        """Every combination, with integer ranges expanded. None for a real range or over `MAX_COMBINATIONS`."""
        ranges = {
            name: distribution
            for name, distribution in self.searched_distributions.items()
            if isinstance(distribution, Range)
        }
        if not ranges:
            return self.grid_params
        if not all(distribution.is_integer for distribution in ranges.values()):
            return None
        integers = {
            name: range(int(distribution.low), int(distribution.high) + 1) for name, distribution in ranges.items()
        }
        values = [integers.get(name) or _list_values(distribution) for name, distribution in self.distributions.items()]
        return self._combine_values(values) if math.prod(map(len, values)) <= MAX_COMBINATIONS else None

    @cached_property
    def size(self) -> float:
        return math.inf if self.enumerated_params is None else len(self.enumerated_params)

    @cached_property
    def param_names(self) -> list[str]:
        return [name for name in self.distributions if any(name in params for params in self.grid_params)]

    @cached_property
    def searched_distributions(self) -> dict[str, Distribution]:
        """The distributions that have more than one value."""
        distributions = {name: self.distributions[name] for name in self.param_names}
        return {
            name: distribution
            for name, distribution in distributions.items()
            if isinstance(distribution, Range) or len(distribution) > 1
        }

    @cached_property
    def max_epochs(self) -> int:
        return max(self.build_config(params).epochs for params in self.grid_params)

    def find_nearest_params(self, target_params: Params) -> Params:
        """Return the params nearest to `target_params`. Omitted ones get the middle number or first category."""

        def find_nearest_value(name: str, values: Distribution) -> ParamValue:
            if isinstance(values, Range):
                return values.round_value(float(target_params.get(name, values.interpolate_value(0.5))))
            target_value = target_params.get(name, values[len(values) // 2] if is_numeric(values) else values[0])
            if is_numeric(values) and not isinstance(target_value, str):
                return min(values, key=lambda value: abs(math.log((float(value) + 1e-30) / (target_value + 1e-30))))
            return target_value if target_value in values else values[0]

        return self.drop_inactive_params(
            {name: find_nearest_value(name, values) for name, values in self.distributions.items()}
        )

    def find_grid_params_with(self, name: str, value: ParamValue, params: Params) -> Params:
        """Return the grid point that has `value` for `name`, and otherwise the most values of `params`."""
        return max(self.grid_params, key=lambda point: (point.get(name) == value, len(point.items() & params.items())))

    def find_boundary_params(self, params: Params) -> list[str]:
        """Return the names of the `params` at a bound of a range, or of a list of three or more numbers.

        A bound that is the setting's own limit, such as 0, is excluded.
        """
        boundary_names = []
        for name, distribution in self.searched_distributions.items():
            if not isinstance(distribution, Range) and len(distribution) < 3:
                continue
            bounds = (
                (distribution.low, distribution.high)
                if isinstance(distribution, Range)
                else (distribution[0], distribution[-1])
            )
            constraints = (
                self.config_class.model_fields[name].metadata if name in self.config_class.model_fields else []
            )
            limits = [0, *(getattr(constraint, "le", 0) for constraint in constraints)]
            if is_numeric(distribution) and params.get(name) in bounds and params[name] not in limits:
                boundary_names.append(name)
        return boundary_names

    def build_initial_params(self, picks: list[Params], start: list[Params]) -> list[Params]:
        """Return the first params to try: `start[0]`, the best allowed of `picks`, then the rest of each."""

        def count_conflicts(pick: Params) -> int:
            return sum(
                isinstance(value, str) and value not in self.distributions.get(name, [value])
                for name, value in pick.items()
            )

        ranked = sorted(picks, key=count_conflicts)
        return [
            self.find_nearest_params(target_params)
            for target_params in (*start[:1], *ranked[:1], *start[1:], *ranked[1:])
        ]

    def _combine_values(self, values: Sequence[Sequence[ParamValue]]) -> list[Params]:
        combinations = (dict(zip(self.distributions, combination, strict=True)) for combination in product(*values))
        return list({tuple(params.items()): params for params in map(self.drop_inactive_params, combinations)}.values())


def build_parameter_space(
    config_class: type[TrainConfig],
    axes: Mapping[str, Distribution | ConditionalDistribution],
    preset: Preset,
    entry: DatasetEntry,
    preset_name: str,
    overrides: Mapping[str, Any],
    train_rows: int,
) -> ParameterSpace:
    """Merge, in increasing priority: size-derived settings, `preset`, the grids, `entry` and `overrides`."""
    preset_settings = _derive_size_settings(preset, train_rows) | preset.settings
    specifications = {**preset_settings, **axes, **preset.grid, **entry.settings.get(preset_name, {}), **overrides}
    values = {
        name: _build_distribution(config_class, name, getattr(distribution, "over", distribution))
        for name, distribution in specifications.items()
    }
    conditions = {
        name: {
            other: _validate_values(config_class, other, to_list(allowed))
            for other, allowed in distribution.when.items()
        }
        for name, distribution in specifications.items()
        if isinstance(distribution, ConditionalDistribution)
    }
    value_lists = {name: distribution for name, distribution in values.items() if isinstance(distribution, list)}
    if math.prod(map(len, value_lists.values())) > MAX_COMBINATIONS:
        raise InputError(f"the grid has more than the limit of {MAX_COMBINATIONS:,} combinations. Use ranges")
    single_values = {name: distribution[0] for name, distribution in value_lists.items() if len(distribution) == 1}
    settings = {name: value for name, value in single_values.items() if name not in axes and name not in conditions}
    searched = {name: values[name] for name in (*axes, *preset.grid, *values) if name not in settings}
    # Where its condition fails, a setting is the preset's.
    settings |= {
        name: _validate_values(config_class, name, [preset_settings[name]])[0]
        for name in conditions
        if name in preset_settings
    }
    return ParameterSpace(config_class, settings, searched, conditions)


def scale_preset_for_gpu(preset: Preset, train_rows: int) -> Preset:
    """Extend the preset's grid to `gpu_scale` times its largest `dim` and its `epochs`."""
    grid, settings = dict(preset.grid), _derive_size_settings(preset, train_rows) | preset.settings
    if isinstance(widths := grid.get("dim"), Range):
        grid["dim"] = widths.model_copy(update={"high": widths.high * preset.gpu_scale})
    if "epochs" in settings and "epochs" not in grid:
        grid["epochs"] = [settings["epochs"], settings["epochs"] * preset.gpu_scale]
    return preset.model_copy(update={"grid": grid})


def is_numeric(values: Distribution) -> bool:
    return isinstance(values, Range) or not isinstance(values[0], str | bool)


def _list_values(distribution: Distribution) -> Sequence[ParamValue]:
    return [distribution.high] if isinstance(distribution, Range) else distribution


def _derive_size_settings(preset: Preset, row_count: int) -> Params:
    if preset.examples is None:
        return {}
    epochs = min(max(round(preset.examples / row_count), MIN_EPOCHS), preset.max_epochs)
    batch_size = 2 ** round(math.log2(row_count / preset.steps))
    if preset.max_steps:
        # A step has a fixed cost, so many epochs of small batches would make a small table the slowest.
        batch_size = max(batch_size, math.ceil(row_count / max(preset.max_steps // epochs, 1)))
    return {"batch_size": int(min(max(batch_size, BATCH_SIZE_RANGE[0]), BATCH_SIZE_RANGE[1])), "epochs": epochs}


def _build_distribution(config_class: type[TrainConfig], name: str, specification: Any) -> Distribution:
    if not isinstance(specification, Range):
        return _validate_values(config_class, name, to_list(specification))
    bounds = _validate_values(config_class, name, [specification.low, specification.high])
    if not is_numeric(bounds):
        raise InputError(f"{name} is not a number, so it takes a list and not a range")
    # The setting's own type says whether the range is of integers.
    distribution = specification.model_copy(update={"low": bounds[0], "high": bounds[1]})
    is_enumerable = distribution.is_integer and distribution.high - distribution.low < MAX_ENUMERATED_INTEGERS
    return list(range(int(distribution.low), int(distribution.high) + 1)) if is_enumerable else distribution


def _validate_values(config_class: type[TrainConfig], name: str, values: list[Any]) -> list[ParamValue]:
    if name not in config_class.model_fields and config_class.model_config.get("extra") != "allow":
        raise make_unknown_name_error("setting", name, config_class.model_fields)
    if not values:
        raise InputError(f"{name} needs at least one value")
    try:
        typed_values = list(
            dict.fromkeys(getattr(config_class.model_validate({name: value}), name) for value in values)
        )
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(f"{name} cannot be {quote_text(str(first_error['input']))}: {first_error['msg']}") from error
    value_types = set(map(type, typed_values))
    if value_types == {int, float}:  # only a keyword of a user's network has no declared type
        typed_values = [float(value) for value in typed_values]
    elif len(value_types) > 1:
        raise InputError(
            f"{name} has values of different types: {typed_values}. Give only numbers, booleans or strings"
        )
    return sorted(typed_values) if is_numeric(typed_values) else typed_values
