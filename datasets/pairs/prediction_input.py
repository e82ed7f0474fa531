"""The input rows of a saved pair model, and their parser."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray
from graphtune.datasets.io import mixture_fractions, values
from graphtune.datasets.io.categories import CategoryIndex
from graphtune.datasets.io.cells import parse_bounded_number
from graphtune.datasets.pairs.data import UNKNOWN_CATEGORY
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.errors import InputError


@dataclass(frozen=True)
class PredictionInput:
    molecules: Sequence[Sequence[str]]  # a column of text for each of the spec's `molecule_names`
    extra: FloatArray  # [rows, extras], as in `Pairs`; a category that the spec lacks is `UNKNOWN_CATEGORY`
    errors: list[str]  # why a row cannot be scored; its other values then mean nothing
    fractions: FloatArray | None = None  # [rows, components], each row summing to 1. The text beside a 0 is not read

    def __len__(self) -> int:
        return len(self.errors)


@dataclass(frozen=True)
class ValueSource:
    """The column that holds one component's fractions or one condition's values."""

    column_name: str
    decimal_mark: str = "."
    is_workbook: bool = False


class PredictionInputParser:
    """Parses rows of cells: the molecules, then each fraction that has a source, then the conditions."""

    def __init__(
        self,
        spec: PairSpec,
        fraction_sources: Sequence[ValueSource | None],
        extra_sources: Sequence[ValueSource],
        per_cent: bool | None = None,
    ) -> None:
        """`per_cent` is the unit of fractions beside a remainder. With None, it is inferred for each row."""
        self.spec, self.fraction_sources, self.extra_sources = spec, fraction_sources, extra_sources
        self._decimal_marks = [source.decimal_mark if source else "." for source in fraction_sources]
        self._components = tuple(
            (molecule, source.column_name if source else None)
            for (molecule, _), source in zip(spec.components, fraction_sources, strict=True)
        )
        self._has_remainder, self._per_cent = any(fraction_sources) and not all(fraction_sources), per_cent
        self._category_indices = {
            name: CategoryIndex(categories, name in spec.smiles_extras) for name, categories in spec.categories.items()
        }

    def parse_rows(self, rows: Sequence[Sequence[str]], errors: Sequence[str] = ()) -> PredictionInput:
        """Parse `rows`. A non-empty entry of `errors` takes precedence over that row's parse error."""
        spec, row_errors = self.spec, list(errors) or [""] * len(rows)
        columns = iter(zip(*rows, strict=True))
        molecules = [next(columns, ()) for _ in spec.molecule_names]
        fractions = None
        if component_count := len(spec.components):
            texts = [next(columns, ()) if source else [""] * len(rows) for source in self.fraction_sources]
            listed = [[not values.is_missing(text) for text in column] for column in molecules[-component_count:]]
            cases = list(zip(zip(*listed, strict=True), zip(*texts, strict=True), strict=True))
            fractions = _parse_cells(
                self._parse_fractions, cases, row_errors, [1 / component_count] * component_count
            ).reshape(len(rows), component_count)
        extra = [
            _parse_cells(partial(self.parse_condition, index), next(columns, ()), row_errors, np.nan)
            for index in range(len(spec.extras))
        ]
        return PredictionInput(molecules, np.array(extra).reshape(len(extra), len(rows)).T, row_errors, fractions)

    def parse_condition(self, index: int, cell: str) -> float:
        source, name = self.extra_sources[index], self.spec.extras[index]
        try:
            if name in self._category_indices:
                return self._category_indices[name].get_index(cell, default=UNKNOWN_CATEGORY)
            if name in self.spec.optional_extras and values.is_missing(cell):
                return np.nan
            return parse_bounded_number(
                values.convert_to_trained_unit(cell, self.spec.get_unit(name), source.is_workbook), source.decimal_mark
            )
        except InputError as error:
            raise InputError(f"{source.column_name}: {error}") from error

    def _parse_fractions(self, case: tuple[Sequence[bool], Sequence[str]]) -> list[float]:
        listed, cells = case
        return mixture_fractions.FractionParser(
            self._components, self._decimal_marks, self._is_per_cent(cells)
        ).parse_row(listed, cells)

    def _is_per_cent(self, cells: Sequence[str]) -> bool:
        """Return the unit of one row's share `cells`, which never depends on another row."""
        if not self._has_remainder:
            return mixture_fractions.is_per_cent(
                self._components, mixture_fractions.sum_row_fractions([[cell] for cell in cells], self._decimal_marks)
            )
        if self._per_cent is not None:
            return self._per_cent
        named_per_cent = mixture_fractions.is_per_cent(self._components, ())
        if self.spec.per_cent and not (named_per_cent and self.spec.has_small_shares):
            mixture_fractions.require_clear_percentages(cells, self._decimal_marks)
        return self.spec.per_cent or named_per_cent


def _parse_cells(parse: Callable[[Any], Any], cells: Sequence[Any], errors: list[str], placeholder: Any) -> FloatArray:
    """Apply `parse` to each distinct cell once. An invalid cell gives `placeholder` and a message in `errors`."""
    parse, parsed_values = cache(parse), []
    for row, cell in enumerate(cells):
        try:
            parsed_values.append(parse(cell))
        except InputError as error:
            parsed_values.append(placeholder)
            errors[row] = errors[row] or str(error)
    return np.array(parsed_values, np.float64)
