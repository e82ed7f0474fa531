"""Many small graphs in flat arrays, and the Weisfeiler-Leman colours of their nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from graphtune.migrations import migrate_graph_table

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
HashArray = NDArray[np.uint64]

MAX_NODES = 1000
IDENTITY_ROUNDS = 8
NO_DESCRIPTORS = np.zeros(0, np.float32)


@dataclass(frozen=True)
class Graph:
    labels: NDArray[np.int16]  # [nodes, categorical features]
    values: NDArray[np.float32]  # [nodes, numeric features]
    edges: NDArray[np.int16]  # [edges, 3]: source, target, edge type; a bond is listed both ways
    descriptors: NDArray[np.float32] = field(default_factory=NO_DESCRIPTORS.copy)


@dataclass(frozen=True)
class PackedGraphs:
    """The concatenated arrays of many `Graph`s. An edge's node indices are relative to its graph."""

    labels: NDArray[np.int16]
    values: NDArray[np.float32]
    edges: NDArray[np.int16]
    node_offsets: IntArray  # [graphs + 1]
    edge_offsets: IntArray
    descriptors: NDArray[np.float32]  # [graphs, descriptors]
    cached_colours: HashArray | None = None  # see `with_cached_colours`

    @classmethod
    def from_graphs(cls, graphs: Sequence[Graph]) -> Self:
        return cls(
            np.concatenate([graph.labels for graph in graphs]),
            np.concatenate([graph.values for graph in graphs]),
            np.concatenate([graph.edges for graph in graphs]),
            compute_offsets([len(graph.labels) for graph in graphs]),
            compute_offsets([len(graph.edges) for graph in graphs]),
            np.array([graph.descriptors for graph in graphs]),
        )

    def __len__(self) -> int:
        return len(self.node_offsets) - 1

    @property
    def sizes(self) -> IntArray:
        return np.diff(self.node_offsets)

    def gather_nodes(self, ids: IntArray) -> tuple[IntArray, IntArray, IntArray]:
        """Return the node indices, graph offsets and [edges, 3] of the disjoint union of the graphs `ids`."""
        sizes, edge_counts = self._count_nodes_and_edges(ids)
        offsets = compute_offsets(sizes)
        edges = self.edges[concatenate_ranges(self.edge_offsets[ids], edge_counts)].astype(np.int64)
        edges[:, :2] += np.repeat(offsets[:-1], edge_counts)[:, None]
        return concatenate_ranges(self.node_offsets[ids], sizes), offsets, edges

    def select_graphs(self, ids: IntArray) -> "PackedGraphs":
        sizes, edge_counts = self._count_nodes_and_edges(ids)
        nodes = concatenate_ranges(self.node_offsets[ids], sizes)
        edges = concatenate_ranges(self.edge_offsets[ids], edge_counts)
        return PackedGraphs(
            self.labels[nodes],
            self.values[nodes],
            self.edges[edges],
            compute_offsets(sizes),
            compute_offsets(edge_counts),
            self.descriptors[ids],
        )

    def compute_colours(self, rounds: int, identity: IntArray | None = None) -> HashArray:
        """[rounds + 1, nodes]: equal where no message-passing network of that depth can tell nodes apart.

        A colour is a hash of content, so it means the same in every dataset. Round 0 includes the
        degree, by which GCN scales its messages. Nodes of different `identity` never share a colour.
        """
        if identity is None and self.cached_colours is not None and rounds < len(self.cached_colours):
            return self.cached_colours[: rounds + 1].copy()
        nodes, _, edges = self.gather_nodes(np.arange(len(self)))
        source, target, edge_type = edges.T
        colour = mix_hashes(np.bincount(target, minlength=len(nodes)).astype(np.uint64))
        for column in (*self.labels.T, *self.values.view(np.uint32).T, *([] if identity is None else [identity])):
            colour = mix_hashes(colour + column.astype(np.uint64))
        colours = [colour]
        for _ in range(rounds):
            total = mix_hashes(~colours[-1])
            np.add.at(total, target, mix_hashes(colours[-1][source] + edge_type.astype(np.uint64)))
            colours.append(mix_hashes(total))
        return np.stack(colours)

    def with_cached_colours(self) -> Self:
        """Return these graphs with the colours of `IDENTITY_ROUNDS` rounds computed once, at 72 bytes a node."""
        return replace(self, cached_colours=self.compute_colours(IDENTITY_ROUNDS))

    def compute_hashes(self) -> HashArray:
        """[graphs]: equal for graphs with the same content, whatever the order of their nodes."""
        return np.asarray(np.add.reduceat(self.compute_colours(IDENTITY_ROUNDS)[-1], self.node_offsets[:-1]))

    def _count_nodes_and_edges(self, ids: IntArray) -> tuple[IntArray, IntArray]:
        return self.node_offsets[ids + 1] - self.node_offsets[ids], self.edge_offsets[ids + 1] - self.edge_offsets[ids]

    def to_columns(self) -> dict[str, pa.Array]:
        def to_list_array(rows: NDArray[Any], offsets: IntArray) -> pa.Array:
            return pa.LargeListArray.from_arrays(offsets * rows.shape[1], rows.ravel())

        return {
            "nodes": pa.array(self.sizes),
            "labels": to_list_array(self.labels, self.node_offsets),
            "values": to_list_array(self.values, self.node_offsets),
            "edges": to_list_array(self.edges, self.edge_offsets),
            "descriptors": to_list_array(self.descriptors, np.arange(len(self) + 1)),
        }

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        node_offsets = compute_offsets(table["nodes"].to_numpy())
        labels, values, edges = (table[name].combine_chunks() for name in ("labels", "values", "edges"))
        descriptors = migrate_graph_table(table)["descriptors"].combine_chunks().flatten().to_numpy()
        return cls(
            labels.flatten().to_numpy().reshape(node_offsets[-1], -1),
            values.flatten().to_numpy().reshape(node_offsets[-1], -1),
            edges.flatten().to_numpy().reshape(-1, 3),
            node_offsets,
            compute_offsets(edges.value_lengths().to_numpy() // 3),
            descriptors.reshape(len(table), -1),
        )


def compute_offsets(sizes: IntArray | Sequence[int]) -> IntArray:
    """Return the cumulative sums of `sizes`, starting with 0."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def concatenate_ranges(starts: IntArray, sizes: IntArray) -> IntArray:
    """Concatenate `arange(start, start + size)` over `starts` and `sizes`."""
    offsets = compute_offsets(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1], dtype=np.int64)


def mix_hashes(x: HashArray) -> HashArray:
    """The SplitMix64 step: a bijection in which every input bit moves every output bit."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
