"""Pairs of graphs that are not molecules."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.graph_files import GraphFile, GraphRecord
from graphtune.datasets.io.values import TEST, TRAIN, VAL
from graphtune.datasets.pairs.rows import PairRows, read_pair_rows
from graphtune.datasets.public.files import build_pair_rows
from graphtune.datasets.shards import create_split_rng
from graphtune.datasets.splits import split_randomly
from graphtune.errors import InputError

VALIDATION_FRACTION = 0.25  # of the training graphs
PARTNERS_PER_GRAPH = 4  # positives, and as many negatives, for each OpenSSL graph


def read_edit_distances(paths: list[Path], seed: int) -> PairRows:
    """Similarity `exp(-GED / mean size)`. A held-out graph is a query against the graphs known before it."""
    graphs = GraphFile.from_file(paths[0])
    rows = read_pair_rows(
        DatasetConfig(data=paths[1], first="id_1", second="id_2", target="ged", task="regression"),
        graphs,
        validate=False,
    )
    records = [graphs.records[name] for name in rows.names]
    graph_splits = np.array([TEST if record.split == "test" else TRAIN for record in records])
    train_graphs = create_split_rng(seed).permutation(np.flatnonzero(graph_splits == TRAIN))
    graph_splits[train_graphs[: round(VALIDATION_FRACTION * len(train_graphs))]] = VAL
    swap = graph_splits[rows.first] < graph_splits[rows.second]
    query, reference = np.where(swap, rows.second, rows.first), np.where(swap, rows.first, rows.second)
    keep = (graph_splits[reference] < graph_splits[query]) | (graph_splits[query] == TRAIN)
    sizes = np.array([record.num_nodes for record in records])
    return replace(
        rows,
        first=query[keep],
        second=reference[keep],
        target=np.exp(-rows.target / ((sizes[query] + sizes[reference]) / 2))[keep],
        extra=rows.extra[keep],
        number=rows.number[keep],
        split=graph_splits[query][keep],
        target_names=("similarity",),
        queries=True,
        epoch_rows=int((graph_splits == TRAIN).sum()),
        notes=[f"{(~keep).sum():,} pairs of two graphs held out together are not used"],
    )


def read_openssl(paths: list[Path], seed: int) -> PairRows:
    """Whether two control-flow graphs were compiled from one function. Splits share no function."""
    records, functions = _read_control_flow_graphs(paths[0])
    function = np.unique(functions, return_inverse=True)[1]
    rng = create_split_rng(seed)
    graph_splits = split_randomly(function, 0.1, rng)
    pairs = set()
    for graph in range(len(records)):
        positives = np.flatnonzero((function == function[graph]) & (np.arange(len(records)) != graph))
        negatives = np.flatnonzero((function != function[graph]) & (graph_splits == graph_splits[graph]))
        count = min(PARTNERS_PER_GRAPH, len(positives), len(negatives))
        for partner in (*rng.choice(positives, count, replace=False), *rng.choice(negatives, count, replace=False)):
            pairs.add((min(graph, partner), max(graph, partner)))
    cells = [(records[a].id, records[b].id, str(int(function[a] == function[b]))) for a, b in sorted(pairs)]
    rows = build_pair_rows(paths[0].name, ["first", "second", "same function"], cells, "binary", GraphFile(records))
    split = graph_splits[[a for a, _ in sorted(pairs)]]
    return replace(
        rows, split=split, epoch_rows=int((graph_splits == TRAIN).sum()), notes=["identical graphs are merged"]
    )


def _read_control_flow_graphs(path: Path) -> tuple[list[GraphRecord], list[str]]:
    """Each distinct graph once, with the first function that it appears under."""
    distinct: dict[str, tuple[GraphRecord, str]] = {}
    try:
        with tarfile.open(path) as archive:
            for member in sorted(archive, key=lambda member: member.name):
                for entry in map(json.loads, archive.extractfile(member) or ()):
                    record = GraphRecord(
                        id=f"{entry['src']}:{entry['fname']}:{len(distinct)}",
                        num_nodes=entry["n_num"],
                        edges=[(node, after) for node, successors in enumerate(entry["succs"]) for after in successors],
                        directed=True,
                        node_features=entry["features"],
                    )
                    distinct.setdefault(repr((entry["succs"], entry["features"])), (record, entry["fname"]))
    except (tarfile.TarError, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not the published archive: {type(error).__name__}") from error
    return [record for record, _ in distinct.values()], [function for _, function in distinct.values()]
