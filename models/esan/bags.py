"""ESAN's bags of subgraphs, built for one batch at a time, since a bag grows with the square of its graph."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphtune.datasets.graphs.packed import (
    HashArray,
    IntArray,
    PackedGraphs,
    compute_offsets,
    concatenate_ranges,
    mix_hashes,
)

SubgraphPolicy = Literal["node_deleted", "edge_deleted", "ego", "ego_plus", "whole"]

EGO_HOPS = 2


@dataclass(frozen=True)
class Bags:
    """Every subgraph keeps all nodes of its graph, and loses edges only."""

    subgraphs: PackedGraphs  # their nodes have one more label, which marks the root in `ego_plus`
    sizes: IntArray  # [graphs]: how many subgraphs each has
    node_index: IntArray  # [nodes of the subgraphs]: which node of the graphs it is a copy of
    edges: IntArray  # [edges, 3] of the graphs themselves


def compute_bag_sizes(graphs: PackedGraphs, policy: SubgraphPolicy) -> IntArray:
    """A graph with no edge to delete is its own bag."""
    if policy == "edge_deleted":
        return np.asarray(np.maximum(np.diff(graphs.edge_offsets) // 2, 1))
    return np.ones(len(graphs), np.int64) if policy == "whole" else graphs.sizes


def make_bags(graphs: PackedGraphs, policy: SubgraphPolicy, fraction: float = 1, draw: int = 0) -> Bags:
    """With `fraction`, each `draw` keeps another share of each bag. It depends on the graph's content alone."""
    _, start, edges = graphs.gather_nodes(np.arange(len(graphs)))
    graph_index, ends = _find_pivots(graphs, policy, start, edges)
    if fraction < 1:
        selected = _sample_subgraphs(
            graph_index,
            graphs.compute_colours(EGO_HOPS + 1)[-1][start[graph_index, None] + ends].sum(1),
            fraction,
            draw,
        )
        graph_index, ends = graph_index[selected], ends[selected]
    node, offset, copies = graphs.gather_nodes(graph_index)
    source, target, _ = copies.T
    subgraph = np.repeat(np.arange(len(graph_index)), np.diff(graphs.edge_offsets)[graph_index])
    pivot = np.zeros(len(node), bool)
    pivot[offset[:-1, None] + ends] = policy != "whole"
    if policy in ("ego", "ego_plus"):
        near = pivot.copy()
        for _ in range(EGO_HOPS):
            near[target[near[source]]] = True
        kept = near[source] & near[target]
    else:
        kept = ~(pivot[source] & pivot[target] if policy == "edge_deleted" else pivot[source] | pivot[target])
    copies, subgraph = copies[kept], subgraph[kept]
    copies[:, :2] -= offset[subgraph, None]
    labels = np.column_stack([graphs.labels[node], pivot & (policy == "ego_plus")]).astype(np.int16)
    edge_start = compute_offsets(np.bincount(subgraph, minlength=len(graph_index)))
    subgraphs = PackedGraphs(
        labels, graphs.values[node], copies.astype(np.int16), offset, edge_start, graphs.descriptors[graph_index]
    )
    return Bags(subgraphs, np.bincount(graph_index, minlength=len(graphs)), node, edges)


def _find_pivots(
    graphs: PackedGraphs, policy: SubgraphPolicy, start: IntArray, edges: IntArray
) -> tuple[IntArray, IntArray]:
    """Each subgraph's graph, and within it the two ends of its edge, or its node twice."""
    if policy != "edge_deleted":
        sizes = compute_bag_sizes(graphs, policy)
        return np.repeat(np.arange(len(graphs)), sizes), concatenate_ranges(np.zeros_like(sizes), sizes)[
            :, None
        ].repeat(2, 1)
    ends = np.unique(np.sort(edges[:, :2]), axis=0)
    bare = start[:-1][np.diff(graphs.edge_offsets) == 0]
    ends = np.concatenate([ends, np.column_stack([bare, bare])])
    ends = ends[np.argsort(ends[:, 0], kind="stable")]
    graph_index = np.searchsorted(start, ends[:, 0], side="right") - 1
    return graph_index, ends - start[graph_index, None]


def _sample_subgraphs(graph_index: IntArray, colour: HashArray, fraction: float, draw: int) -> IntArray:
    """Subgraphs are ranked by a hash of their pivot's colour and of how many of that colour came before."""
    order = np.lexsort((colour, graph_index))
    new = np.r_[True, (np.diff(graph_index[order]) != 0) | (np.diff(colour[order]) != 0)]
    before = np.arange(len(order)) - np.flatnonzero(new)[new.cumsum() - 1]
    order = order[
        np.lexsort(
            (mix_hashes(mix_hashes(colour[order] + before.astype(np.uint64)) + np.uint64(draw)), graph_index[order])
        )
    ]
    sizes = np.bincount(graph_index)
    return order[concatenate_ranges(compute_offsets(sizes)[:-1], np.ceil(fraction * sizes - 1e-9).astype(np.int64))]
