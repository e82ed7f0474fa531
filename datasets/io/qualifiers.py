"""Columns that qualify the numbers of another column: relations and units. Also placeholders among the numbers."""

import re
import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress

from graphtune.datasets.io import bounds, columns, values
from graphtune.datasets.io.categories import are_smiles
from graphtune.datasets.io.tables import Table
from graphtune.errors import InputError, quote_text

MAX_UNITS = 50  # distinct cells in a unit column
SENTINEL_DISTANCE = 3  # from the other values, in multiples of their range
_UNIT_WORDS = {"unit", "units", "uom"}
_RELATION_WORDS = {"relation", "qualifier", "operator", "modifier", "sign", "prefix"}
_SENTINEL = re.compile(r"([-\u2212]99+|999+)([.,](0+|9+))?")


def qualify_true_values(table: Table, column: int, texts: list[str]) -> list[str]:
    """Return `texts`, the cells of `column`, with their relations attached. Mixed units or a sentinel raise."""
    require_uniform_units(table, [column], [], [column], advise_ignore=False)
    require_no_sentinel(table, column)
    for _, relation_column in find_relation_columns(table, [column], [], [column]):
        texts = bounds.attach_relations(texts, [cells[relation_column] for _, cells in table.rows])
    return texts


def is_relation_column(table: Table, column: int) -> bool:
    return bounds.are_relations(_get_filled_cells(table, column))


def is_unit_column(table: Table, column: int) -> bool:
    """Return whether `column` is named as a unit, and holds neither counts nor a polymer's repeat units."""
    if _UNIT_WORDS.isdisjoint(columns.split_words(table.header[column])):
        return False
    cells = _get_filled_cells(table, column)
    return len(cells) <= MAX_UNITS and values.is_categorical(table.value_counts[column]) and not are_smiles(cells)


def find_relation_columns(
    table: Table, target_columns: Sequence[int], condition_columns: Sequence[int], excluded_columns: Collection[int]
) -> list[tuple[int, int]]:
    """Return (qualified column, relation column) for each relation column that is not in `excluded_columns`."""
    return [
        (column, relation_column)
        for relation_column in columns.list_other_columns(table, excluded_columns)
        if is_relation_column(table, relation_column)
        for column in _find_qualified_columns(table, relation_column, target_columns, condition_columns)
    ]


def require_uniform_units(
    table: Table,
    target_columns: Sequence[int],
    condition_columns: Sequence[int],
    excluded_columns: Collection[int],
    advise_ignore: bool = True,
) -> None:
    """Raise `InputError` if a unit column not in `excluded_columns` gives a target or a condition several units."""
    for unit_column in columns.list_other_columns(table, excluded_columns):
        if not is_unit_column(table, unit_column):
            continue
        cells = sorted(_get_filled_cells(table, unit_column))
        qualified_columns = _find_qualified_columns(table, unit_column, target_columns, condition_columns)
        if qualified_columns and len(set(map(values.normalize_unit, cells))) > 1:
            column_name = table.header[unit_column]
            advice = f". If the values already share one unit, give --ignore {shlex.quote(column_name)}"
            raise InputError(
                f"{table.name}: column {quote_text(column_name)} holds several units "
                f"({', '.join(map(quote_text, cells[:6]))}). "
                f"Convert {columns.format_column_names(table, qualified_columns)} to one unit"
                f"{advice if advise_ignore else ''}"
            )


def require_no_sentinel(table: Table, column: int) -> None:
    """Raise `InputError` if `column` has a value such as -9999 far outside the range of its other values."""
    counts = table.value_counts[column]
    suspects = sorted(text for text in counts if _SENTINEL.fullmatch(text))
    if not suspects or values.is_categorical(counts):
        return
    numbers = parse_distinct_numbers(table, column)
    other_values = {value for text, value in numbers.items() if text not in suspects}
    if len(other_values) < 2:
        return
    low, high = min(other_values), max(other_values)
    for text in suspects:
        if text in numbers and max(low - numbers[text], numbers[text] - high) > SENTINEL_DISTANCE * (high - low):
            raise InputError(
                f"{table.name}, column {quote_text(table.header[column])}: {text} "
                f"({counts[text]:,} of {counts.total():,} rows) looks like a code for a missing value, "
                f"since the other values are {low:g} to {high:g}. "
                f"Make those cells blank. If it is a measurement, write it as {numbers[text]:e}"
            )


def parse_distinct_numbers(table: Table, column: int) -> dict[str, float]:
    """Return the value of each distinct cell of `column` that is a number."""
    numbers, counts = {}, table.value_counts[column]
    with suppress(InputError):  # an ambiguous decimal mark is reported when the column is used
        decimal_mark, unit = values.detect_decimal_mark(table, column), values.find_shared_unit(counts)
        for text in counts:
            with suppress(InputError):
                numbers[text] = values.parse_number(values.strip_unit(text, unit), decimal_mark)
    return numbers


def _get_filled_cells(table: Table, column: int) -> list[str]:
    return [text for text in table.value_counts[column] if not values.is_missing(text)]


def _find_qualified_columns(
    table: Table, qualifier_column: int, target_columns: Sequence[int], condition_columns: Sequence[int]
) -> list[int]:
    """Return the targets and conditions that `qualifier_column` is named after, as `T_unit` is after `T`.

    A qualifier that is named after no numeric column applies to `target_columns`.
    """
    stem = set(columns.split_words(table.header[qualifier_column])) - _UNIT_WORDS - _RELATION_WORDS
    column_words = {
        column: set(columns.split_words(table.header[column]))
        for column in columns.list_other_columns(table, [qualifier_column])
        if not values.is_categorical(table.value_counts[column])
    }
    named_columns = [column for column, words in column_words.items() if stem and stem == words]
    named_columns = named_columns or [column for column, words in column_words.items() if stem and stem <= words]
    if not named_columns:
        return list(target_columns)
    return [column for column in (*target_columns, *condition_columns) if column in named_columns]
