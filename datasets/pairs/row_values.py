"""Parses the conditions, weights and mixture fractions of a training table, and drops the rows that are invalid."""

from functools import cache

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray
from graphtune.datasets.io import mixture_fractions, values
from graphtune.datasets.io.cells import TableCells, parse_bounded_number
from graphtune.datasets.io.tables import XML_WORKBOOKS
from graphtune.datasets.pairs.column_mapping import ColumnMapping
from graphtune.errors import InputError, quote_text

MAX_CATEGORIES = 500


def parse_condition(cells: TableCells, column: int, allow_blank: bool) -> tuple[FloatArray, list[str]]:
    """Return the numbers or category codes of `column`, and any category names. `allow_blank` keeps blank cells."""
    counts = cells.table.value_counts[column]
    if values.is_categorical(counts):
        return cells.parse_classes(column, kind="categories", limit=MAX_CATEGORIES, allow_blank=allow_blank)
    if all(map(values.is_missing, counts)):
        raise InputError(f"{cells.table.name}: the condition {quote_text(cells.table.header[column])} has no value")
    return cells.parse_numbers(column, parse_bounded_number, optional=allow_blank), []


def parse_weights(cells: TableCells, column: int) -> FloatArray:
    def parse_weight(text: str, mark: str) -> float:
        if (value := parse_bounded_number(text, mark)) < 0:
            raise InputError(f"{quote_text(text)} is negative")
        return value

    weights = cells.parse_numbers(column, parse_weight)
    cells.drop_rows(weights == 0, "its weight is zero", is_fault=False)
    return weights


def parse_fractions(cells: TableCells, mapping: ColumnMapping) -> tuple[FloatArray, bool]:
    """Return the [rows, components] fractions, zero in a dropped row, and whether the table is in per cent."""
    table, row_count = cells.table, len(cells.row_numbers)
    components = mapping.get_component_columns(table)
    texts = [[""] * row_count if column is None else cells.texts[column] for column in mapping.fractions]
    marks = ["." if column is None else values.detect_decimal_mark(table, column) for column in mapping.fractions]
    totals = mixture_fractions.sum_row_fractions(texts, marks)
    per_cent = mixture_fractions.is_per_cent(components, totals)
    if per_cent and max(totals) <= 1 and table.is_workbook and not table.name.lower().endswith(XML_WORKBOOKS):
        raise InputError(
            f"{table.name}: the shares are named as per cent and none exceeds 1, so they may be cells formatted as "
            "percentages, which this file type does not reveal. Save the workbook as .xlsx or CSV"
        )
    parse_row = cache(mixture_fractions.FractionParser(components, marks, per_cent).parse_row)
    is_listed = ([not values.is_missing(text) for text in cells.texts[column]] for column in mapping.components)
    fractions = np.zeros((row_count, len(components)))
    for row, row_cells in enumerate(zip(zip(*is_listed, strict=True), zip(*texts, strict=True), strict=True)):
        try:
            fractions[row] = parse_row(*row_cells)
        except InputError as error:
            cells.drop_row(row, "unusable shares", f"{table.name} row {cells.row_numbers[row]}, {error}")
    return fractions, per_cent
