"""A table of head, relation and tail to shards."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphtune.datasets import catalogue, splits
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.packed import BoolArray, IntArray
from graphtune.datasets.io import columns, values
from graphtune.datasets.io.cells import DroppedRow, TableCells, check_dropped_fraction
from graphtune.datasets.io.named_columns import ColumnSpec, open_named_columns, require_first_row_is_data
from graphtune.datasets.io.tables import Table
from graphtune.datasets.metadata import create_shards, get_source_name, resolve_split_kind
from graphtune.datasets.shards import Shards, compute_fingerprint, create_split_rng
from graphtune.datasets.triples.data import TRIPLE_FIELDS, Triples, TripleSpec
from graphtune.errors import InputError

TRIPLE_COLUMN_NAMES = (
    ("head", "subject", "source", "h", "from", "first"),
    ("relation", "predicate", "r", "rel", "type", "label", "class"),
    ("tail", "object", "target", "t", "to", "second"),
)
COLUMN_FLAGS = ("--first", "--target", "--second")
MAX_RELATIONS = 10_000


@dataclass(frozen=True)
class TripleRows:
    """Text columns, before encoding and splitting."""

    texts: list[list[str]]  # heads, relations and tails
    row_numbers: IntArray
    dropped_rows: list[DroppedRow]
    column_names: tuple[str, str, str] = TRIPLE_FIELDS
    split: IntArray | None = None
    is_test_edge: BoolArray | None = None
    is_query: BoolArray | None = None
    notes: list[str] = field(default_factory=list)


def build_shards(config: DatasetConfig, paths: list[Path]) -> Shards:
    unsupported_options = [] if config.split == "random" else ["split"]
    config.reject_options(
        "the examples are triples", "extra", "graphs", "keep_order", "exclude", "task", *unsupported_options
    )
    if config.dataset is not None:
        return _assemble_shards(catalogue.get_dataset(config.dataset).read_rows(paths, config.seed), config)
    selected_columns = (config.first, config.get_single_target(), config.second)
    triple_rows = read_triples(paths[0], selected_columns, config.sheet, config.split_column, ignore=config.ignore)
    check_dropped_fraction(triple_rows.dropped_rows, len(triple_rows.row_numbers))
    return _assemble_shards(triple_rows, config)


def open_triples(
    path: Path,
    selected_columns: Sequence[str | None] = (None,) * 3,
    sheet: str | None = None,
    trained_columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> tuple[Table, list[int]]:
    """Return the table in `path` and its three column indices. `trained_columns` are a saved model's column names."""
    column_specs = [
        ColumnSpec(
            [*trained_columns[i : i + 1], *names], selected_columns[i], flag="" if trained_columns else COLUMN_FLAGS[i]
        )
        for i, names in enumerate(TRIPLE_COLUMN_NAMES)
    ]
    table, column_by_spec = open_named_columns(path, column_specs, sheet, ignore)
    return table, list(column_by_spec.values())


def read_triples(
    path: Path,
    selected_columns: Sequence[str | None] = (None,) * 3,
    sheet: str | None = None,
    split_column: str | None = None,
    trained_columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> TripleRows:
    table, triple_columns = open_triples(
        path, selected_columns, sheet, trained_columns, [*ignore, *filter(None, [split_column])]
    )
    split = columns.get_column_index(table, split_column) if split_column else None
    cells = TableCells(table)
    if not trained_columns:
        require_first_row_is_data(cells, COLUMN_FLAGS)
        _require_relation_column(cells.table, triple_columns)
    for field_name, column in zip(TRIPLE_FIELDS, triple_columns, strict=True):
        cells.drop_rows(np.array([not text for text in cells.texts[column]], bool), f"no {field_name}")
    split_codes = None if split is None else cells.parse_column(split, values.parse_split_code)
    usable_rows = np.flatnonzero(cells.usable)
    head, relation, tail = (table.header[column] for column in triple_columns)
    return TripleRows(
        [[cells.texts[column][i] for i in usable_rows] for column in triple_columns],
        np.array(cells.row_numbers, np.int64)[usable_rows],
        cells.dropped_rows,
        (head, relation, tail) if table.has_header else TRIPLE_FIELDS,
        None if split_codes is None else split_codes[usable_rows].astype(np.int64),
        notes=cells.describe_unused([*triple_columns, split]),
    )


def _require_relation_column(table: Table, triple_columns: Sequence[int]) -> None:
    """Raise `InputError` if `table` has no header and its middle column, the presumed relation, holds entities."""
    head, middle, tail = (set(table.value_counts[column]) for column in triple_columns)
    smaller_set, larger_set = sorted((head, tail), key=len)
    if not table.has_header and len(middle) > 2 * len(smaller_set) and 2 * len(middle & larger_set) > len(middle):
        raise InputError(
            f"{table.name} has no header, and its middle column holds entities. "
            "Head its columns head, relation and tail, in the order that they have"
        )


def encode_names(texts: Sequence[str], names: Sequence[str]) -> IntArray:
    """Return the index in `names` of each of `texts`, or -1."""
    index_by_name = {name: index for index, name in enumerate(names)}
    return np.array([index_by_name.get(text, -1) for text in texts], np.int64)


def _assemble_shards(triple_rows: TripleRows, config: DatasetConfig) -> Shards:
    name, split_kind = (
        get_source_name(config),
        resolve_split_kind(config, has_predefined_split=triple_rows.split is not None),
    )
    heads, edge_relations, tails = triple_rows.texts
    names, relations = sorted({*heads, *tails}), sorted(set(edge_relations))
    if not 0 < len(relations) <= MAX_RELATIONS:
        raise InputError(f"{name} has {len(relations):,} relations: it needs between 1 and {MAX_RELATIONS:,}")
    triple = np.column_stack(
        [encode_names(heads, names), encode_names(edge_relations, relations), encode_names(tails, names)]
    )
    is_test_edge = np.zeros(len(triple), bool) if triple_rows.is_test_edge is None else triple_rows.is_test_edge
    group, rng = np.unique(triple, axis=0, return_inverse=True)[1], create_split_rng(config.seed)
    if triple_rows.split is None:
        split = splits.split_randomly(group, 0.1, rng)
    else:
        split = (
            triple_rows.split if is_test_edge.any() else splits.apply_predefined_split(triple_rows.split, group, rng)
        )
    # The first copy of a triple in the earliest split stays, an edge of the test graph before a query on it.
    order = np.lexsort((~is_test_edge, split, group))
    is_first_copy = np.zeros(len(triple), bool)
    usable = order[split[order] != splits.UNUSED]
    in_test_graph = (split == values.TEST) & is_test_edge.any()
    triple_keys = group * 2 + in_test_graph
    is_first_copy[usable[np.unique(triple_keys[usable], return_index=True)[1]]] = True
    train_relations = np.unique(triple[split == values.TRAIN, 1])
    reasons = {
        "repeats an earlier triple": ~is_first_copy,
        "its relation is not in training": is_first_copy & ~np.isin(triple[:, 1], train_relations),
    }
    triple[:, 1] = np.searchsorted(train_relations, triple[:, 1])
    spec = TripleSpec(relations=tuple(relations[code] for code in train_relations), headings=triple_rows.column_names)
    data = Triples(
        spec,
        names,
        triple,
        split,
        is_test_edge,
        ~is_test_edge if triple_rows.is_query is None else triple_rows.is_query,
        triple_rows.row_numbers,
    )
    data = data.select_rows(order[~np.any(list(reasons.values()), 0)[order]])
    counts = [len(data.select_queries(part)) for part in values.SPLITS]
    if min(counts) < 2:
        raise InputError(f"{name}: the splits would have {', '.join(map(str, counts))} triples. Add rows")
    test_graph_notes = [f"the test is on another graph, of {data.given.sum():,} edges"] if data.given.any() else []
    return create_shards(
        config,
        data.to_tables(),
        spec,
        description=f"{len(data):,} triples of {len(names):,} entities and {len(spec.relations):,} relations",
        metric="average_precision",
        split=split_kind,
        example_splits=data.split[data.asked],
        unreadable_rows=triple_rows.dropped_rows,
        dropped_by_reason={reason: triple_rows.row_numbers[rows] for reason, rows in reasons.items()},
        notes=[*triple_rows.notes, *test_graph_notes],
        fingerprint=compute_fingerprint(spec.relations, data.triple, data.split, data.given, data.asked),
    )
