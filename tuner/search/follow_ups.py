"""The trials that follow a search: one step past the edge of the grid, and a control."""

from collections.abc import Sequence
from itertools import pairwise

from pydantic import ValidationError

from graphtune.search_spaces.schema import Distribution, Params, Range
from graphtune.tuner.parameter_space import ParameterSpace, is_numeric
from graphtune.tuner.store.trial_log import Trial

MAX_STEP_FACTOR = 10
RANGE_STEP_FRACTION = 0.25


def list_outward_params(space: ParameterSpace, params: Params, trials: Sequence[Trial]) -> list[Params]:
    """Return `params` moved one step outward along each axis on whose edge it lies.

    An axis is skipped if one of `trials` has that value already, or if the setting does not allow it.
    """
    outward_params = []
    for name in space.find_boundary_params(params):
        value = _step_outward(space.distributions[name], float(params[name]))
        candidate = params | {name: round(value) if isinstance(params[name], int) else value}
        if candidate != params and all(trial.params.get(name) != candidate[name] for trial in trials):
            try:
                space.build_config(candidate)
            except ValidationError:
                continue
            outward_params.append(candidate)
    return outward_params


def list_all_outward_params(space: ParameterSpace, params: Params) -> list[Params]:
    """Return a point past each end of each numeric list, with the other values as near to `params` as they can be."""
    outward_params = []
    for name, values in space.searched_distributions.items():
        if isinstance(values, list) and is_numeric(values):
            for value in (values[0], values[-1]):
                candidates = list_outward_params(space, space.find_grid_params_with(name, value, params), [])
                outward_params += [candidate for candidate in candidates if candidate[name] != value]
    return outward_params


def list_control_params(space: ParameterSpace, params: Params, trials: Sequence[Trial]) -> list[Params]:
    """Return `params` without the mechanism under study, such as CGIB's gate, unless `trials` has such a point."""
    changes = space.build_config(params).get_control_params()
    if not changes or not changes.keys() <= space.distributions.keys():
        return []
    if any(changes.items() <= trial.params.items() for trial in trials):
        return []
    return [space.drop_inactive_params(params | changes)]


def _step_outward(distribution: Distribution, edge: float) -> float:
    """Continue the spacing of `distribution` past `edge`, which is one of its ends."""
    if isinstance(distribution, Range):
        is_top = edge == distribution.high
        neighbour = distribution.interpolate_value(1 - RANGE_STEP_FRACTION if is_top else RANGE_STEP_FRACTION)
        neighbours = [neighbour]
    else:
        values = [float(value) for value in distribution]
        neighbours = list(reversed(values[:-1])) if edge == values[-1] else values[1:]
    if min(edge, *neighbours) <= 0:
        return float(f"{2 * edge - neighbours[0]:.3g}")
    # The smallest ratio between neighbours, so that 1e-3, 5e-4, 1e-4, ... continues with 2e-3 and not with 5e-3.
    ordered = sorted([edge, *neighbours])
    factor = min(MAX_STEP_FACTOR, *(larger / smaller for smaller, larger in pairwise(ordered)))
    return float(f"{edge * factor if edge > neighbours[0] else edge / factor:.3g}")
