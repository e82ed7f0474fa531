"""A table's columns in memory, parsed one distinct cell at a time, and the rows that cannot be used."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from graphtune.datasets.graphs.featuriser import Featuriser
from graphtune.datasets.graphs.featurising import try_canonicalise_texts
from graphtune.datasets.graphs.packed import BoolArray, FloatArray
from graphtune.datasets.io import values
from graphtune.datasets.io.bounds import strip_relation
from graphtune.datasets.io.categories import CategoryIndex, are_smiles, normalize_category, parse_category
from graphtune.datasets.io.output import write_without_overwriting
from graphtune.datasets.io.tables import CHUNK_ROWS, Row, Table
from graphtune.datasets.sources import get_cache_directory
from graphtune.errors import InputError, quote_text

MAX_DROPPED_FRACTION = 0.1
MAX_ROWS = 20_000_000
MAX_LISTED_COLUMNS = 20
MAX_MAGNITUDE = 1e30


class DroppedRow(NamedTuple):
    row: int
    kind: str  # short, for counting
    reason: str
    # False for a row with no measurement or no weight, which `MAX_DROPPED_FRACTION` does not limit.
    is_fault: bool = True


def check_dropped_fraction(dropped_rows: Sequence[DroppedRow], kept_count: int) -> None:
    dropped_rows = [row for row in dropped_rows if row.is_fault]
    row_count = len(dropped_rows) + kept_count
    if len(dropped_rows) > MAX_DROPPED_FRACTION * row_count:
        kind_counts = Counter(row.kind for row in dropped_rows).most_common(3)
        example = next(row.reason for row in dropped_rows if row.kind == kind_counts[0][0])
        report_path = write_without_overwriting(
            get_cache_directory() / "left-out.csv", ["row", "reason"], ((row.row, row.reason) for row in dropped_rows)
        )
        raise InputError(
            f"{len(dropped_rows):,} of {row_count:,} rows would be left out, more than a tenth "
            f"({'; '.join(f'{kind}: {count:,}' for kind, count in kind_counts)}). "
            f"Fix or remove those in {report_path}\nThe first: {example}"
        )


def parse_bounded_number(text: str, decimal_mark: str) -> float:
    if abs(value := values.parse_number(text, decimal_mark)) > MAX_MAGNITUDE:
        raise InputError(f"{quote_text(text)} is too large: the limit is {MAX_MAGNITUDE:g}")
    return value


class TableCells:
    """The `selected_columns` of `table` (default: all) in memory, and the first reason to drop each row."""

    def __init__(self, table: Table, selected_columns: Sequence[int] | None = None) -> None:
        self.row_numbers: list[int] = []
        self.texts: dict[int, list[str]] = {column: [] for column in selected_columns or range(len(table.header))}
        self.dropped_rows: list[DroppedRow] = []
        interned_texts: dict[str, str] = {}  # one copy of each repeated SMILES
        for chunk in batched(self._iterate_valid_rows(table), CHUNK_ROWS):
            self.row_numbers += [number for number, _ in chunk]
            if len(self.row_numbers) > MAX_ROWS:
                raise InputError(f"{table.name} has more rows than the limit of {MAX_ROWS:,}")
            columns = list(zip(*(cells for _, cells in chunk), strict=False))
            for column, texts in self.texts.items():
                texts += map(interned_texts.setdefault, columns[column], columns[column])
        self.usable = np.ones(len(self.row_numbers), bool)
        self.table = table if selected_columns else replace(table, read_rows=self._iterate_rows)

    def _iterate_valid_rows(self, table: Table) -> Iterator[Row]:
        width = len(table.header)
        for number, cells in table.rows:
            if len(cells) > width and (reason := table.describe_overflow(cells)):
                self.dropped_rows.append(DroppedRow(number, "too many cells", f"{table.name} row {number}: {reason}"))
            elif cells == table.header:
                self.dropped_rows.append(
                    DroppedRow(number, "repeated header", f"{table.name} row {number}: repeats the header")
                )
            else:
                yield number, cells

    def _iterate_rows(self) -> Iterator[Row]:
        return zip(self.row_numbers, map(list, zip(*self.texts.values(), strict=True)), strict=True)

    def require_rows(self) -> None:
        if not self.row_numbers:
            raise InputError(
                self.dropped_rows[0].reason if self.dropped_rows else f"{self.table.name} has a header and no rows"
            )

    def describe_unused(self, used_columns: Collection[int | None]) -> list[str]:
        """Return the plan's notes on the title rows, and on the non-empty columns not in `used_columns`."""
        table = self.table
        unused_names = [
            quote_text(name or f"column {i + 1}")
            for i, name in enumerate(table.header)
            if i not in used_columns and any(table.value_counts[i])
        ]
        suffix = (
            f" and {len(unused_names) - MAX_LISTED_COLUMNS:,} more" if len(unused_names) > MAX_LISTED_COLUMNS else ""
        )
        notes = [f"columns not used: {', '.join(unused_names[:MAX_LISTED_COLUMNS])}{suffix}"] if unused_names else []
        if table.title_row_count:
            notes.append(f"rows above the header are not read ({table.title_row_count})")
        return notes

    def parse_column(
        self, column: int, parse: Callable[[str], float], optional: bool = False, is_required: BoolArray | bool = True
    ) -> FloatArray:
        """Return `parse` of each cell of `column`, or NaN where it raises `InputError`.

        Such a row is dropped where `is_required` is true, unless the cell is missing and `optional` is true.
        """
        texts = self.texts[column]
        value_by_text, error_by_text = {}, {}
        for text in set(texts):
            try:
                value_by_text[text] = parse(text)
            except InputError as error:
                value_by_text[text], error_by_text[text] = np.nan, str(error)
        column_values = np.array([value_by_text[text] for text in texts], np.float64)
        is_invalid = np.isnan(column_values) & ~np.array(
            [values.is_missing(text) for text in texts] if optional else False, bool
        )
        for i in np.flatnonzero(is_invalid & is_required & self.usable):
            kind = f"{'no' if values.is_missing(texts[i]) else 'unreadable'} {self.table.header[column]}"
            reason = f"{self.table.format_location(self.row_numbers[i], column)}: {error_by_text[texts[i]]}"
            self.drop_row(i, kind, reason)
        return column_values

    def drop_rows(self, rows: BoolArray, kind: str, advice: str = "", is_fault: bool = True) -> None:
        for i in np.flatnonzero(rows & self.usable):
            reason = f"{self.table.name} row {self.row_numbers[i]}: {kind}. {advice}".removesuffix(". ")
            self.drop_row(i, kind, reason, is_fault)

    def drop_row(self, index: int | np.integer, kind: str, reason: str, is_fault: bool = True) -> None:
        if self.usable[index]:
            self.dropped_rows.append(DroppedRow(self.row_numbers[index], kind, reason, is_fault))
            self.usable[index] = False

    def parse_numbers(
        self, column: int, parse: Callable[..., float], optional: bool = False, allow_bounds: bool = False
    ) -> FloatArray:
        """Parse `column` with `parse`, after removing a unit that all its numbers share.

        With `allow_bounds`, a cell such as `>10` gives its limit.
        """
        decimal_mark = values.detect_decimal_mark(self.table, column)
        unit = values.find_shared_unit(self.table.value_counts[column])

        def parse_cell(text: str) -> float:
            number_text = (strip_relation(text) or text) if allow_bounds else text
            return parse(values.strip_unit(number_text, unit), decimal_mark)

        return self.parse_column(column, parse_cell, optional)

    def find_units(self, numeric_columns: Sequence[int]) -> dict[str, str]:
        """Return, by column name, the unit that `parse_numbers` removes from each of `numeric_columns` that has one."""
        units = {self.table.header[i]: values.find_shared_unit(self.table.value_counts[i]) for i in numeric_columns}
        return {column_name: unit for column_name, unit in units.items() if unit}

    def parse_classes(
        self,
        column: int,
        optional: bool = False,
        kind: str = "classes",
        limit: int = values.MAX_CLASSES,
        allow_blank: bool = False,
    ) -> tuple[FloatArray, list[str]]:
        """Return each row's index into the names, and the names. With `allow_blank`, a blank is one of them."""
        texts = (text for text in set(self.texts[column]) if allow_blank or not values.is_missing(text))
        names = sorted({parse_category(text, allow_blank) for text in texts}, reverse=True)
        as_smiles = len(names) <= 2 * limit and are_smiles(names)
        name_by_key = {normalize_category(name, as_smiles): name for name in names}
        if len(name_by_key) > limit:
            column_name = quote_text(self.table.header[column])
            raise InputError(f"column {column_name} has {len(name_by_key):,} {kind}: the limit is {limit:,}")
        names = [name_by_key[key] for key in sorted(name_by_key, key=lambda key: (len(key), key))]
        return self.parse_column(column, CategoryIndex(names, as_smiles).get_index, optional), names

    def parse_items(
        self, item_columns: Sequence[int], featuriser: Featuriser, is_required: BoolArray | None = None
    ) -> tuple[list[FloatArray], list[str]]:
        """Return each of `item_columns` as indices into the sorted canonical names, and those names.

        `is_required` is [rows, columns]. An invalid cell drops its row only where it is true.
        """
        texts = list({text for column in item_columns for text in self.texts[column]})
        results = zip(texts, try_canonicalise_texts(featuriser, texts), strict=True)
        canonical_names = {text: name for text, name in results if isinstance(name, str)}
        codes = {name: code for code, name in enumerate(sorted(set(canonical_names.values())))}

        def get_code(text: str) -> float:
            return codes[canonical_names.get(text) or featuriser.canonicalise_name(text)]

        column_codes = [
            self.parse_column(column, get_code, is_required=True if is_required is None else is_required[:, i])
            for i, column in enumerate(item_columns)
        ]
        return column_codes, list(codes)
