"""Tables of entity names, whose columns are identified by name or by position."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from graphtune.datasets.io import columns
from graphtune.datasets.io.cells import TableCells
from graphtune.datasets.io.tables import Table, read_table
from graphtune.errors import InputError, quote_text

_UNAMBIGUOUS_COLUMN_NAMES = ("relation", "predicate")


class ColumnSpec(NamedTuple):
    column_names: Sequence[str]  # the first appears in error messages
    selected_name: str | None = None  # the value of `flag`
    optional: bool = False
    flag: str = ""  # the option that selects this column


def normalize_name(text: str) -> str:
    """Return `text` in Unicode NFC, with each run of white space replaced by one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def open_named_columns(
    path: Path, column_specs: Sequence[ColumnSpec], sheet: str | None = None, ignore: Sequence[str] = ()
) -> tuple[Table, dict[int, int]]:
    """Return the table in `path`, and a map from indices into `column_specs` to column indices.

    A table with no header must have all `column_specs` in order, or all that are not optional.
    """
    required_indices = [spec_index for spec_index, column in enumerate(column_specs) if not column.optional]
    selected_names = [column.selected_name for column in column_specs if column.selected_name]
    expected_names = [*selected_names, *ignore, *(name for column in column_specs for name in column.column_names)]
    table = read_table(
        path,
        lambda text: False,
        expected_names,
        sheet,
        items_per_row=0,
        min_header_matches=min(len(required_indices), 2),
    )
    if not table.has_header:  # one match suffices for a name from a flag, or for an unambiguous name
        table = read_table(
            path,
            lambda text: False,
            [*selected_names, *ignore, *_UNAMBIGUOUS_COLUMN_NAMES],
            sheet,
            items_per_row=0,
            min_header_matches=1,
        )
    read_raw_rows = table.read_rows
    table = replace(
        table, read_rows=lambda: ((number, list(map(normalize_name, cells))) for number, cells in read_raw_rows())
    )
    ignored_columns = columns.find_listed_columns(table, ignore)
    available_columns = columns.list_other_columns(table, ignored_columns)
    if len(available_columns) > len(column_specs):  # a separator at the end of each line adds an empty column
        available_columns = [column for column in available_columns if any(table.value_counts[column])]
    if not table.has_header and not selected_names:
        for spec_indices in (range(len(column_specs)), required_indices):
            if len(spec_indices) == len(available_columns):
                return table, dict(zip(spec_indices, available_columns, strict=True))
    column_by_spec = {
        spec_index: columns.get_column_index(table, column_spec.selected_name)
        for spec_index, column_spec in enumerate(column_specs)
        if column_spec.selected_name
    }
    for spec_index, column_spec in enumerate(column_specs):
        column = (
            None
            if spec_index in column_by_spec
            else columns.find_column(table, column_spec.column_names, [*ignored_columns, *column_by_spec.values()])
        )
        if column is not None:
            column_by_spec[spec_index] = column
    missing_indices = [spec_index for spec_index in required_indices if spec_index not in column_by_spec]
    unassigned_columns = [i for i in available_columns if i not in column_by_spec.values()]
    if (
        column_by_spec and missing_indices == [0, 2] and len(unassigned_columns) == 2
    ):  # beside a relation, they are the head and the tail
        column_by_spec |= zip(missing_indices, columns.sort_columns(table, unassigned_columns), strict=True)
    if set(required_indices) - set(column_by_spec) or len(set(column_by_spec.values())) < len(column_by_spec):
        names = ", ".join(column_specs[spec_index].column_names[0] for spec_index in required_indices)
        flags = ", ".join(column_spec.flag for column_spec in column_specs if column_spec.flag)
        advice = f"Use those headings, or {flags}" if flags and table.has_header else "Use those headings"
        raise InputError(f"{table.name}: cannot find {names} among {columns.format_column_names(table)}. {advice}")
    return table, dict(sorted(column_by_spec.items()))


def require_first_row_is_data(cells: TableCells, flags: Sequence[str]) -> None:
    """Raise `InputError` if no header was detected and no name in the first row recurs, since it may be one."""
    cells.require_rows()
    table, first_row = cells.table, [texts[0] for texts in cells.texts.values() if texts[0]]
    if not table.has_header and all(sum(counts[text] for counts in table.value_counts) == 1 for text in first_row):
        raise InputError(
            f"{table.name}: row {cells.row_numbers[0]} ({', '.join(map(quote_text, first_row))}) may be a header. "
            f"If it is, name its columns with {', '.join(flags)}. If it is data, put a header above it"
        )
