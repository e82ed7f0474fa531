"""Finds the columns of a table with one molecule or graph per row."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.featuriser import Featuriser
from graphtune.datasets.io import columns, targets, values
from graphtune.datasets.io.cells import TableCells
from graphtune.datasets.io.tables import Table, read_table
from graphtune.datasets.pairs.column_mapping import (
    ColumnMapping,
    ItemPredicate,
    map_flagged_columns,
    require_distinct_columns,
)


def read_single_table(path: Path, is_item: ItemPredicate, column_names: Sequence[str], sheet: str | None) -> Table:
    """Read a table of single molecules, whose header has one of `column_names` or a standard name."""
    expected_names = [*column_names, *columns.SINGLE_COLUMN_NAMES]
    return read_table(path, is_item, expected_names, sheet, items_per_row=1, min_header_matches=1)


def read_molecule_names(path: Path, featuriser: Featuriser, column_name: str) -> list[str]:
    """Return the canonical names in the molecule column of `path`, preferring the column `column_name`."""
    is_item = columns.make_item_predicate(featuriser)
    cells = TableCells(read_single_table(path, is_item, [column_name, "first"], None))
    column = columns.select_item_column(cells.table, is_item, None, [column_name, *columns.SINGLE_COLUMN_NAMES])
    return cells.parse_items([column], featuriser)[1]


def infer_single_mapping(cells: TableCells, config: DatasetConfig, is_item: ItemPredicate) -> ColumnMapping:
    """Map the columns by flag, name or content. Several binary columns are all targets; numeric ones need --target."""
    table = cells.table
    mapping = map_flagged_columns(table, config, columns.find_listed_columns(table, config.targets))
    used_columns = [*mapping.ignored, *mapping.extra]
    molecule = columns.select_item_column(table, is_item, config.first, columns.SINGLE_COLUMN_NAMES, used_columns)
    mapping = replace(mapping, molecules=(molecule,))
    require_distinct_columns(table, mapping)
    if mapping.targets:
        return mapping
    target_columns = targets.find_target_candidates(cells, [molecule], mapping.assigned_columns)
    label_texts = (values.expand_label_symbols(list(table.value_counts[column])) for column in target_columns)
    if {values.infer_task(texts, "regression") for texts in label_texts} != {"binary"}:
        target_column = targets.infer_target_column(cells, [molecule], mapping.assigned_columns, optional=False)
        assert target_column is not None
        target_columns = [target_column]
    return replace(mapping, targets=tuple(target_columns))
