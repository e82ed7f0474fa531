"""`--at`: the conditions, mole fractions and further components at which a pair model predicts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice, product
from typing import Any

from graphtune.datasets.graphs.solvents import split_molecule_list
from graphtune.datasets.io.cells import parse_bounded_number
from graphtune.datasets.io.mixture_fractions import is_sweep_in_per_cent
from graphtune.datasets.io.tables import format_cell, normalize_column_name
from graphtune.datasets.pairs.prediction_input import PredictionInputParser, ValueSource
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.errors import InputError, quote_text

MAX_POINTS = 100_000


class ConditionSweep:
    """Every combination of the values in `conditions`.

    `reader` parses a row of `molecule_count` molecules followed by one of `points`. With `output_constants`,
    a condition with one value is in `swept_names` too.
    """

    def __init__(
        self, spec: PairSpec, conditions: Mapping[str, Any], molecule_count: int, output_constants: bool = False
    ) -> None:
        further_molecules = spec.molecule_names[molecule_count:]
        values = _match_conditions(spec, conditions, further_molecules)
        numeric_names = set(values) - {*further_molecules, *spec.categories}
        axes = {
            name: _expand_values(name, value, name in numeric_names, spec.categories.get(name, ()))
            for name, value in values.items()
        }
        if math.prod(map(len, axes.values())) > MAX_POINTS:
            raise _make_size_error()
        components = tuple((molecule, name if name in axes else None) for molecule, name in spec.components)
        fraction_axes = [axes[name] for _, name in components if name]
        has_remainder = 0 < len(fraction_axes) < len(components)
        per_cent = is_sweep_in_per_cent(components, fraction_axes, spec.per_cent) if has_remainder else None
        sources = [ValueSource(name) if name else None for _, name in components]
        self.reader = PredictionInputParser(spec, sources, [ValueSource(name) for name in spec.extras], per_cent)
        for index, name in enumerate(spec.extras):
            for cell in axes[name]:
                self.reader.parse_condition(index, cell)
        axes = {name: [""] for name in further_molecules} | axes
        self.points = list(product(*axes.values()))
        # Each swept name's index in a point, and the output value of each of its cells.
        self._output_values = {
            name: (index, _parse_output_values(cells, name in numeric_names))
            for index, (name, cells) in enumerate(axes.items())
            if output_constants or len(cells) > 1 or _is_list(values.get(name))
        }

    @property
    def swept_names(self) -> list[str]:
        return list(self._output_values)

    def get_output_values(self, point: tuple[str, ...]) -> list[str | float]:
        """Return the value of `point` for each of `swept_names`."""
        return [cells[point[index]] for index, cells in self._output_values.values()]


def _match_conditions(
    spec: PairSpec, conditions: Mapping[str, Any], further_molecules: Sequence[str]
) -> dict[str, Any]:
    """Return `conditions` under the names of `spec`, in the order of a row. Raise if one is unknown or missing."""
    fraction_names = [name for _, name in spec.components]
    names = [*further_molecules, *filter(None, fraction_names), *spec.extras]
    normalized = {normalize_column_name(name): value for name, value in conditions.items()}
    values = {name: normalized[key] for name in names if (key := normalize_column_name(name)) in normalized}
    absent_molecules = set(further_molecules) - set(values)
    missing_count = sum(molecule not in absent_molecules and name not in values for molecule, name in spec.components)
    if len(values) < len(conditions) or set(spec.extras) - set(values) or (any(fraction_names) and missing_count > 1):
        flags = " ".join(f"--at {quote_text(name)}=VALUE" for name in names) or "no --at"
        remainder = ". One share may be left out" if fraction_names and all(fraction_names) else ""
        raise InputError(f"this model takes {flags}{remainder}")
    return values


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _expand_values(name: str, value: Any, numeric: bool, categories: Iterable[str]) -> list[str]:
    if _is_list(value):
        cells = list(map(format_cell, islice(value, MAX_POINTS + 1)))
    elif (text := format_cell(value)).casefold() in map(str.casefold, categories):  # whose name may have a comma
        cells = [text]
    else:
        parts = map(format_cell, text.split(",") if numeric else split_molecule_list(text))
        cells = [cell for part in parts for cell in (_expand_range(name, part) if numeric and ":" in part else [part])]
    if not cells:
        raise InputError(f"--at {quote_text(name)} has no value")
    return cells


def _expand_range(name: str, text: str) -> list[str]:
    """Expand START:STOP:STEP in decimal arithmetic, so that 0:1:0.1 includes 0.3 and ends at 1."""
    try:
        start, stop, step = (Decimal(str(parse_bounded_number(part.strip(), "."))) for part in text.split(":"))
        steps = math.floor((stop - start) / step)
    except (ValueError, ArithmeticError):
        steps = -1
    if steps < 0:
        raise InputError(
            f"--at {quote_text(name)}: {quote_text(text)} is not a range START:STOP:STEP, such as 280:320:10"
        )
    if steps >= MAX_POINTS:
        raise _make_size_error()
    return [format_cell(float(start + index * step)) for index in range(steps + 1)]


def _parse_output_values(cells: list[str], numeric: bool) -> dict[str, str | float]:
    with suppress(InputError):
        if numeric:
            return {cell: parse_bounded_number(cell, ".") for cell in cells}
    return {cell: cell for cell in cells}


def _make_size_error() -> InputError:
    return InputError(f"--at asks for more than {MAX_POINTS:,} combinations of values. Take larger steps")
