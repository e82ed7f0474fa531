"""Target columns to arrays, for training and for scoring."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from graphtune.datasets.config import Task, Transform
from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.io import bounds, columns, qualifiers, values
from graphtune.datasets.io.categories import CategoryIndex, are_smiles
from graphtune.datasets.io.cells import TableCells, parse_bounded_number
from graphtune.datasets.io.tables import Table
from graphtune.datasets.transforms import apply_transform
from graphtune.errors import InputError, quote_text

MAX_TARGETS = 1000


class Labels(NamedTuple):
    task: Task
    values: FloatArray  # [rows, targets], NaN where a label is missing
    classes: list[str]
    units: dict[str, str]  # by column name, for each target whose cells state a unit
    censoring: IntArray | None = None  # [rows, targets], as in `Pairs`


def apply_qualifiers(
    cells: TableCells, target_columns: Sequence[int], condition_columns: Sequence[int], used_columns: Collection[int]
) -> list[int]:
    """Check the units and sentinels of the numbers in `cells`, and merge each relation column into its numbers.

    No column in `used_columns` counts as a qualifier. Returns the relation columns that were merged.
    """
    table = cells.table
    qualifiers.require_uniform_units(table, target_columns, condition_columns, used_columns)
    for column in (*target_columns, *condition_columns):
        qualifiers.require_no_sentinel(table, column)
    relations = qualifiers.find_relation_columns(table, target_columns, condition_columns, used_columns)
    for column, relation_column in relations:
        cells.texts[column] = bounds.attach_relations(cells.texts[column], cells.texts[relation_column])
    return [relation_column for _, relation_column in relations]


def read_labels(
    cells: TableCells, target_columns: Sequence[int], task: Task | None, default_task: Task, allow_bounds: bool = False
) -> Labels:
    """Parse `target_columns`, and drop the rows of `cells` that have no label. A `task` of None is inferred.

    Without `allow_bounds`, or for classification, a row with a bound is dropped too.
    """
    table, has_several = cells.table, len(target_columns) > 1
    if len(target_columns) > MAX_TARGETS:
        raise InputError(f"{table.name} has {len(target_columns):,} targets: the limit is {MAX_TARGETS:,}")
    for column in target_columns:
        cells.texts[column] = values.expand_label_symbols(cells.texts[column])
    default_task = "regression" if has_several else default_task
    tasks = [task or values.infer_task(cells.texts[column], default_task) for column in target_columns]
    if has_several and (len(set(tasks)) > 1 or tasks[0] == "multiclass"):
        kinds = (f"{quote_text(table.header[i])} is {kind}" for i, kind in zip(target_columns, tasks, strict=True))
        advice = "" if "multiclass" in tasks else ", or give --task regression to read 0 and 1 as numbers"
        raise InputError(
            f"{table.name}: several targets must be all numbers or all yes-or-no, and {', '.join(kinds)}. "
            f"Search each in turn{advice}"
        )
    _drop_unmeasured_rows(cells, target_columns)
    if tasks[0] == "multiclass":
        codes, classes = cells.parse_classes(target_columns[0])
        return Labels("multiclass", codes[:, None], classes, {})
    if tasks[0] == "binary":
        for column in target_columns:
            _require_two_values(table, column, advice="" if has_several else ", or give --task multiclass")
    parse = values.parse_binary_label if tasks[0] == "binary" else parse_bounded_number
    allow_bounds = allow_bounds and tasks[0] == "regression"
    labels = np.column_stack([cells.parse_numbers(i, parse, has_several, allow_bounds) for i in target_columns])
    cells.drop_rows(np.asarray(np.isnan(labels).all(1)), "no target")
    censoring: IntArray | None = None
    if allow_bounds:
        get_censoring = cache(bounds.get_censoring)
        censoring = np.array([list(map(get_censoring, cells.texts[column])) for column in target_columns], np.int64).T
    return Labels(tasks[0], labels, [], cells.find_units(target_columns), censoring)


def transform_labels(cells: TableCells, target_columns: Sequence[int], labels: Labels, transform: Transform) -> Labels:
    """Return `labels` on the scale of `transform`, and drop the rows of `cells` with a value outside its domain."""
    table = cells.table
    if labels.task != "regression":
        actual = f"{columns.format_column_names(table, target_columns)} is read as {labels.task}"
        raise InputError(
            f"--transform {transform} needs a numeric target, and {actual if target_columns else 'there is none'}. "
            "Leave out --transform, or give a column of numbers with --target and --task regression"
        )
    transformed = apply_transform(transform, labels.values)
    for row, index in np.argwhere(np.isnan(transformed) & ~np.isnan(labels.values)).tolist():
        column = target_columns[index]
        reason = (
            f"{table.format_location(cells.row_numbers[row], column)}: {quote_text(cells.texts[column][row])} is not "
            f"positive, which --transform {transform} needs. Write a value below a detection limit as a bound: <0.01"
        )
        cells.drop_row(row, f"{table.header[column]} is not positive", reason)
    return labels._replace(values=transformed)


def read_true_labels(table: Table, column: int, classes: Sequence[str]) -> list[float]:
    """Return the label in `column` for each row of `table`, or NaN where it cannot be read.

    A class that is not in `classes` gets the index `len(classes)`. Without `classes`, the labels are binary.
    """
    texts = values.expand_label_symbols([cells[column] for _, cells in table.rows])
    texts = qualifiers.qualify_true_values(table, column, texts)
    if not classes:
        _require_two_values(table, column, advice="")
    decimal_mark = "." if classes else values.detect_decimal_mark(table, column)
    class_index = CategoryIndex(classes, are_smiles(classes))

    @cache
    def parse_cell(text: str) -> float:
        try:
            if classes:
                return class_index.get_index(text, default=len(classes))
            return values.parse_binary_label(text, decimal_mark)
        except InputError:
            return np.nan

    return [float(parse_cell(text)) for text in texts]


def _drop_unmeasured_rows(cells: TableCells, target_columns: Sequence[int]) -> None:
    """Drop the rows whose `target_columns` are all blank, without counting them as faulty.

    Beside a single value such as `yes`, a blank may mean the opposite label, so there it does count.
    """
    is_unmeasured, has_variation = np.ones(len(cells.row_numbers), bool), False
    for column in target_columns:
        filled_texts = {text for text in set(cells.texts[column]) if not values.is_missing(text)}
        is_unmeasured &= np.array([text not in filled_texts for text in cells.texts[column]], bool)
        has_variation |= len({text.casefold() for text in filled_texts}) > 1
    kind = f"no {cells.table.header[target_columns[0]]}" if len(target_columns) == 1 else "no target"
    for index in np.flatnonzero(is_unmeasured):
        reason = f"{cells.table.format_location(cells.row_numbers[index], target_columns[0])}: no value"
        cells.drop_row(index, kind, reason, is_fault=not has_variation)


def _require_two_values(table: Table, column: int, advice: str) -> None:
    if {-1, 0} <= set(qualifiers.parse_distinct_numbers(table, column).values()):
        raise InputError(
            f"{table.name}: column {columns.format_column_names(table, [column])} has both -1 and 0, so its labels "
            "take three values (-1, 0 and 1), and a binary target has two. "
            f"Make the cells that mean unknown blank{advice}"
        )
