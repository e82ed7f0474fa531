"""A column of measured values, read for a trained model: for `score` and `--measured`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphtune.datasets.config import Task, Transform
from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.io import bounds, qualifiers, values
from graphtune.datasets.io.cells import parse_bounded_number
from graphtune.datasets.io.labels import read_true_labels
from graphtune.datasets.io.tables import Table
from graphtune.datasets.transforms import apply_transform
from graphtune.errors import InputError, quote_text


class TargetColumn(NamedTuple):
    values: FloatArray  # on the model's scale; NaN for a cell that is missing or invalid
    censoring: IntArray  # as in `Pairs`
    errors: dict[int, str]  # by the row index of each invalid cell


def read_target_column(
    table: Table, column: int, task: Task, classes: Sequence[str], unit: str | None, transform: Transform | None
) -> TargetColumn:
    """`classes` is as for `read_true_labels`, and `unit` is from `PairSpec.get_unit`. A number may be a bound."""
    texts = [cells[column] for _, cells in table.rows]
    if task == "regression":
        return _read_numbers(table, column, texts, unit, transform)
    labels = np.array(read_true_labels(table, column, classes))
    errors = {
        row: f"{quote_text(texts[row])} is not a label such as 0, 1, yes or no"
        for row in np.flatnonzero(np.isnan(labels)).tolist()
        if not values.is_missing(texts[row])
    }
    return TargetColumn(labels, np.zeros(len(labels), np.int64), errors)


def _read_numbers(
    table: Table, column: int, texts: list[str], unit: str | None, transform: Transform | None
) -> TargetColumn:
    texts = qualifiers.qualify_true_values(table, column, ["" if values.is_missing(text) else text for text in texts])
    decimal_mark, numbers, errors = values.detect_decimal_mark(table, column), np.full(len(texts), np.nan), {}
    for row, text in enumerate(texts):
        try:
            if text:
                limit_text = values.convert_to_trained_unit(bounds.strip_relation(text), unit, table.is_workbook)
                numbers[row] = parse_bounded_number(limit_text, decimal_mark)
        except InputError as error:
            errors[row] = str(error)
    transformed = apply_transform(transform, numbers)
    for row in np.flatnonzero(np.isnan(transformed) & ~np.isnan(numbers)).tolist():
        errors[row] = (
            f"{quote_text(texts[row])} is not positive, and the model has --transform {transform}. "
            "Write a value below a detection limit as a bound: <0.01"
        )
    return TargetColumn(transformed, np.array(list(map(bounds.get_censoring, texts)), np.int64), errors)
