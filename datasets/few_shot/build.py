"""Tables of a graph's edges or labelled nodes to shards in which whole classes are held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphtune.datasets import catalogue
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.few_shot.data import SHOT_COUNT, ContextGraph, FewShotData, FewShotSpec
from graphtune.datasets.graphs.packed import IntArray
from graphtune.datasets.io.cells import DroppedRow, TableCells, check_dropped_fraction
from graphtune.datasets.io.named_columns import ColumnSpec, open_named_columns, require_first_row_is_data
from graphtune.datasets.io.values import SPLITS, TEST, TRAIN, VAL
from graphtune.datasets.metadata import create_shards, get_source_name
from graphtune.datasets.shards import Shards, compute_fingerprint, create_split_rng
from graphtune.datasets.triples.build import (
    COLUMN_FLAGS,
    MAX_RELATIONS,
    TRIPLE_COLUMN_NAMES,
    encode_names,
    read_triples,
)
from graphtune.errors import InputError

NODE_COLUMN_NAMES = (
    ("node", "id", "name", "entity", "first"),
    ("label", "class", "target"),
    ("text", "words", "title"),
)
DEFAULT_RELATION = "link"  # the relation of edges that are given none
MIN_EXAMPLES = SHOT_COUNT + 1
MIN_CLASSES = 2  # in each split
HELD_OUT_FRACTION = 0.2


@dataclass(frozen=True, kw_only=True)
class FewShotRows:
    """Text columns, before encoding and splitting."""

    endpoints: list[list[str]]  # one column for nodes, two for edges
    labels: list[str]
    row_numbers: IntArray
    column_names: tuple[str, ...]
    texts: Mapping[str, str] = field(default_factory=dict)  # a node with none has its name
    links: list[list[str]] | None = None  # for nodes: the heads, relations and tails of their graph
    dropped_rows: list[DroppedRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def build_shards(config: DatasetConfig, paths: list[Path]) -> Shards:
    config.reject_options("classes are split whole", "extra", "keep_order", "exclude", "task", "split", "split_column")
    if config.dataset is not None:
        return _assemble_shards(catalogue.get_dataset(config.dataset).read_rows(paths, config.seed), config)
    label, sheet = config.get_single_target(), config.sheet
    if config.graphs:
        config.reject_options("with --graphs, the table lists nodes", "second")
        rows = read_nodes(paths[0], (config.first, label), sheet, links=read_links(config.graphs), ignore=config.ignore)
    else:
        rows = read_edges(paths[0], (config.first, label, config.second), sheet, ignore=config.ignore)
    check_dropped_fraction(rows.dropped_rows, len(rows.row_numbers))
    return _assemble_shards(rows, config)


def read_edges(
    path: Path,
    selected_columns: Sequence[str | None] = (None,) * 3,
    sheet: str | None = None,
    trained_columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> FewShotRows:
    triple_rows = read_triples(path, selected_columns, sheet, trained_columns=trained_columns, ignore=ignore)
    heads, labels, tails = triple_rows.texts
    return FewShotRows(
        endpoints=[heads, tails],
        labels=labels,
        row_numbers=triple_rows.row_numbers,
        column_names=triple_rows.column_names,
        dropped_rows=triple_rows.dropped_rows,
        notes=triple_rows.notes,
    )


def read_nodes(
    path: Path,
    selected_columns: Sequence[str | None] = (None, None),
    sheet: str | None = None,
    trained_columns: Sequence[str] = (),
    links: list[list[str]] | None = None,
    ignore: Sequence[str] = (),
) -> FewShotRows:
    """Read the labelled nodes in `path`. A row with no label only supplies its node's text."""
    node, label = (
        ColumnSpec(
            [*trained_columns[i : i + 1], *NODE_COLUMN_NAMES[i]],
            selected_columns[i],
            flag="" if trained_columns else COLUMN_FLAGS[i],
        )
        for i in (0, 1)
    )
    table, column_by_spec = open_named_columns(
        path, [node, label, ColumnSpec(NODE_COLUMN_NAMES[2], optional=True)], sheet, ignore
    )
    cells = TableCells(table)
    if not trained_columns:
        require_first_row_is_data(cells, COLUMN_FLAGS[:2])
    cells.drop_rows(np.array([not text for text in cells.texts[column_by_spec[0]]], bool), "no node")
    nodes, (codes, classes) = cells.texts[column_by_spec[0]], cells.parse_classes(column_by_spec[1], optional=True)
    labelled = np.flatnonzero(cells.usable & ~np.isnan(codes))
    texts = sorted(zip(nodes, cells.texts[column_by_spec[2]], strict=True)) if 2 in column_by_spec else ()
    notes = cells.describe_unused(column_by_spec.values())
    if unlabelled_count := cells.usable.sum() - len(labelled):
        notes.append(f"rows with no label are not examples ({unlabelled_count:,})")
    return FewShotRows(
        endpoints=[[nodes[i] for i in labelled]],
        labels=[classes[int(code)] for code in codes[labelled]],
        row_numbers=np.array(cells.row_numbers, np.int64)[labelled],
        column_names=(table.header[column_by_spec[0]], table.header[column_by_spec[1]])
        if table.has_header
        else ("node", "label"),
        texts={node: text for node, text in texts if node and text},
        links=links,
        dropped_rows=cells.dropped_rows,
        notes=notes,
    )


def read_links(path: Path) -> list[list[str]]:
    """Return the heads, relations and tails of the edge table in `path`, whose relation column is optional."""
    table, column_by_spec = open_named_columns(
        path, [ColumnSpec(names, optional=index == 1) for index, names in enumerate(TRIPLE_COLUMN_NAMES)]
    )
    cells = TableCells(table, list(column_by_spec.values()))
    heads, tails = cells.texts[column_by_spec[0]], cells.texts[column_by_spec[2]]
    cells.drop_rows(
        np.array([not (head and tail) for head, tail in zip(heads, tails, strict=True)], bool), "an edge needs two ends"
    )
    if cells.dropped_rows or not heads:
        raise InputError(cells.dropped_rows[0].reason if cells.dropped_rows else f"{table.name} has no edges")
    return [
        heads,
        [text or DEFAULT_RELATION for text in cells.texts[column_by_spec[1]]]
        if 1 in column_by_spec
        else [DEFAULT_RELATION] * len(heads),
        tails,
    ]


def build_context_graph(
    links: Sequence[Sequence[str]], texts: Mapping[str, str], extra_nodes: Sequence[str] = ()
) -> ContextGraph:
    """Return the graph of `links` (heads, relations and tails), which also has `extra_nodes`."""
    heads, edge_relations, tails = links
    names, relations = sorted({*heads, *tails, *extra_nodes}), sorted(set(edge_relations))
    if len(relations) > MAX_RELATIONS:
        raise InputError(f"the graph has {len(relations):,} relations: the limit is {MAX_RELATIONS:,}")
    edges = np.column_stack(
        [encode_names(heads, names), encode_names(edge_relations, relations), encode_names(tails, names)]
    )
    return ContextGraph(names, [texts.get(name, name) for name in names], tuple(relations), np.unique(edges, axis=0))


def _assemble_shards(rows: FewShotRows, config: DatasetConfig) -> Shards:
    on_edges = rows.links is None
    links = rows.links or [rows.endpoints[0], rows.labels, rows.endpoints[1]]
    full_graph = build_context_graph(links, rows.texts, [] if on_edges else [*rows.endpoints[0], *rows.texts])
    classes = sorted(set(rows.labels))
    encoded_rows = np.column_stack(
        [encode_names(rows.labels, classes), *(encode_names(end, full_graph.names) for end in rows.endpoints)]
    )
    examples, first_indices = np.unique(encoded_rows, axis=0, return_index=True)
    has_enough_examples = np.bincount(examples[:, 0], minlength=len(classes)) >= MIN_EXAMPLES
    if has_enough_examples.sum() < 3 * MIN_CLASSES:
        raise InputError(
            f"{get_source_name(config)} has {has_enough_examples.sum()} classes with at least {MIN_EXAMPLES} examples. "
            f"It needs {3 * MIN_CLASSES}, since pre-training, validation and test use different classes"
        )
    class_splits = np.full(len(classes), TRAIN)
    held_out_count = max(MIN_CLASSES, round(HELD_OUT_FRACTION * has_enough_examples.sum()))
    shuffled = create_split_rng(config.seed).permutation(np.flatnonzero(has_enough_examples))
    class_splits[shuffled[: 2 * held_out_count]] = np.repeat([TEST, VAL], held_out_count)
    is_kept = has_enough_examples[examples[:, 0]]
    reasons = {
        "repeats an earlier row": np.delete(rows.row_numbers, first_indices),
        f"its class has under {MIN_EXAMPLES} examples": rows.row_numbers[first_indices[~is_kept]],
    }
    examples, edges = examples[is_kept], full_graph.edges
    context = ContextGraph(
        full_graph.names,
        full_graph.texts,
        full_graph.relations,
        edges[class_splits[edges[:, 1]] == TRAIN] if on_edges else edges,
    )
    spec = FewShotSpec(
        on_edges=on_edges, classes=tuple(classes), relations=full_graph.relations, headings=rows.column_names
    )
    data = FewShotData(spec, context, examples[:, 1:], examples[:, 0], class_splits[examples[:, 0]])
    sizes = [len(data.select_split(split).group_by_class()) for split in SPLITS]
    noun = "edges" if on_edges else "nodes"
    return create_shards(
        config,
        data.to_tables(),
        spec,
        description=f"{len(data):,} {noun} in {sum(sizes):,} classes, on a graph of {len(context.names):,} nodes",
        metric="accuracy",
        split="classes",
        example_splits=data.split,
        unreadable_rows=rows.dropped_rows,
        dropped_by_reason=reasons,
        notes=["{} classes are for pre-training, {} for validation and {} for test".format(*sizes), *rows.notes],
        fingerprint=compute_fingerprint(
            (spec.classes, context.texts), context.edges, data.endpoints, data.label, data.split
        ),
    )
