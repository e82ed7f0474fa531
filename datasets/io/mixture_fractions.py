"""Parsing of the fractions of a mixture's components, written as fractions or percentages."""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median

from graphtune.datasets.io import values
from graphtune.errors import InputError, quote_text

ComponentColumns = tuple[tuple[str, str | None], ...]  # the column names of each molecule and its fraction

SUM_TOLERANCE = 0.02  # of a sum, since fractions are rounded
PER_CENT_THRESHOLD = 2  # a fraction slightly above 1 is more likely an error than a percentage
_PER_CENT_PATTERN = re.compile(r"%|per ?cent|pct", re.I)


@dataclass(frozen=True)
class FractionParser:
    """A component with no fraction column gets the remainder. If none has a column, the fractions are equal."""

    components: ComponentColumns
    decimal_marks: Sequence[str]  # the decimal mark of each fraction column
    per_cent: bool

    def parse_row(self, has_molecule: Sequence[bool], cells: Sequence[str]) -> list[float]:
        """Return the fractions in one row's `cells`. `has_molecule` marks the components that are present."""
        if not any(has_molecule):
            raise InputError(f"column {quote_text(self.components[0][0])}: the cell is empty")
        if not any(fraction for _, fraction in self.components):
            return [present / sum(has_molecule) for present in has_molecule]
        fractions = [self._parse_fraction(index, has_molecule, cell) for index, cell in enumerate(cells)]
        total = math.fsum(fraction or 0 for fraction in fractions)
        if total > 1 + SUM_TOLERANCE or (None not in fractions and total < 1 - SUM_TOLERANCE):
            column_names = " and ".join(quote_text(fraction) for _, fraction in self.components if fraction)
            expected_total = 100 if self.per_cent else 1
            advice = ". Write a percentage with %" if total > PER_CENT_THRESHOLD and not self.per_cent else ""
            raise InputError(
                f"column {column_names}: the shares add up to {total * expected_total:g}, not {expected_total}{advice}"
            )
        return [
            max(1 - total, 0) if fraction is None else fraction / (1 if None in fractions else total)
            for fraction in fractions
        ]

    def _parse_fraction(self, index: int, has_molecule: Sequence[bool], cell: str) -> float | None:
        """Return the fraction of component `index`, or None if it gets the remainder."""
        molecule_column, fraction_column = self.components[index]
        if fraction_column is None or (values.is_missing(cell) and (not has_molecule[index] or sum(has_molecule) == 1)):
            return None if has_molecule[index] else 0.0
        try:
            fraction = _parse_number(cell, self.decimal_marks[index])
        except InputError as error:
            raise InputError(f"column {quote_text(fraction_column)}: {error}") from error
        if fraction < 0:
            raise InputError(f"column {quote_text(fraction_column)}: {quote_text(cell)} is negative")
        if fraction and not has_molecule[index]:
            raise InputError(f"column {quote_text(molecule_column)}: no molecule for a share of {cell}")
        return fraction / 100 if self.per_cent or cell.endswith("%") else fraction


def sum_row_fractions(columns: Sequence[Sequence[str]], decimal_marks: Sequence[str]) -> list[float]:
    """Return each row's sum over the numeric cells of `columns`, without unit conversion."""
    parsed = [_parse_numbers(column, decimal_mark) for column, decimal_mark in zip(columns, decimal_marks, strict=True)]
    return [math.fsum(row) for row in zip(*parsed, strict=True)]


def is_per_cent(components: ComponentColumns, totals: Sequence[float]) -> bool:
    """Return whether the fractions are percentages, given `totals` from `sum_row_fractions`."""
    median_total = median([total for total in totals if total > 0] or [0])
    if all(fraction_column for _, fraction_column in components):
        return median_total > 10
    return median_total > 1 + SUM_TOLERANCE or any(
        _PER_CENT_PATTERN.search(fraction_column or "") for _, fraction_column in components
    )


def is_sweep_in_per_cent(
    components: ComponentColumns, columns: Sequence[Collection[str]], trained_in_per_cent: bool
) -> bool:
    """Return whether `columns`, the values of each `--at` beside a remainder, are percentages.

    No row sum determines the unit, so the result is `trained_in_per_cent` unless the values clearly contradict it.
    """
    bare_cells = [cell for cells in columns for cell in set(cells) if not cell.endswith("%")]
    bare_fractions = [fraction for fraction in _parse_numbers(bare_cells, ".") if fraction > 0]
    if not bare_fractions or is_per_cent(components, ()):
        return True
    if trained_in_per_cent:
        require_clear_percentages([f"{max(bare_fractions):g}"], ["."])
    return trained_in_per_cent or median(bare_fractions) > PER_CENT_THRESHOLD


def has_small_share(cells: Sequence[str], decimal_mark: str) -> bool:
    """Return whether one of `cells` is in (0, 1] and has no % sign, and so could be a fraction or a percentage."""
    return any(
        0 < fraction <= 1
        for fraction in _parse_numbers([cell for cell in cells if not cell.endswith("%")], decimal_mark)
    )


def require_clear_percentages(cells: Sequence[str], decimal_marks: Sequence[str]) -> None:
    """Raise `InputError` if all `cells` without a % sign, one row for a model trained in per cent, are at most 1."""
    bare_fractions = [
        _parse_numbers([cell], decimal_mark)[0]
        for cell, decimal_mark in zip(cells, decimal_marks, strict=True)
        if not cell.endswith("%")
    ]
    if 0 < (fraction := max(bare_fractions, default=0)) <= 1:
        raise InputError(
            f"the model was trained on shares in per cent, so {fraction:g} is ambiguous. "
            f"Write {fraction * 100:g}% or {fraction:g}%, whichever is meant"
        )


def _parse_numbers(cells: Sequence[str], decimal_mark: str) -> list[float]:
    value_by_cell = {}
    for cell in set(cells):
        with suppress(InputError):
            value_by_cell[cell] = _parse_number(cell, decimal_mark)
    return [value_by_cell.get(cell, 0.0) for cell in cells]


def _parse_number(cell: str, decimal_mark: str) -> float:
    return values.parse_number(cell.removesuffix("%").rstrip(), decimal_mark)
