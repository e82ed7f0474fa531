"""Neighbourhood sampling in one large graph with typed edges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphtune.datasets.graphs.packed import BoolArray, IntArray, compute_offsets, concatenate_ranges


@dataclass(frozen=True)
class NeighbourhoodTrees:
    """The neighbourhoods of some roots, unrolled level by level."""

    node: IntArray  # the roots, then their neighbours, then theirs
    parent: IntArray  # for each node except the roots, an index into `node`
    edge_type: IntArray  # of the edge to it: the relation, plus the number of relations if it points back
    level_ends: IntArray  # where each level ends


class NeighbourSampler:
    def __init__(self, edges: IntArray, node_count: int, relation_count: int) -> None:
        """`edges` is [edges, 3]: head, relation, tail."""
        head, relation, tail = edges.T
        keys = (
            np.r_[head, tail] * 2 * relation_count + np.r_[relation, relation + relation_count]
        ) * node_count + np.r_[tail, head]
        keys.sort()
        group_keys, self._target = np.divmod(keys[np.diff(keys, prepend=-1) > 0], node_count)
        source, self._edge_type = np.divmod(group_keys, 2 * relation_count)
        self.degree = np.bincount(source, minlength=node_count)
        self._edge_offsets = compute_offsets(self.degree)
        # Rare edge types are the most informative, so an edge's weight is 1 / sqrt(count of its type at the node).
        group_sizes = np.diff(np.flatnonzero(np.diff(group_keys, prepend=-1, append=-1)))
        weights = np.ceil(2**16 / group_sizes**0.5).astype(np.int64)
        self._cumulative_weights = compute_offsets(weights.repeat(group_sizes))

    def sample_trees(
        self,
        roots: IntArray,
        fan_outs: Sequence[int],
        rng: np.random.Generator | None = None,
        filter_edge_types: Callable[[IntArray], BoolArray] | None = None,
    ) -> NeighbourhoodTrees:
        """Sample a tree for each of `roots`, with up to `fan_outs[depth]` children per node.

        If `rng` is None, the sample is deterministic. `filter_edge_types` returns a mask of the sampled edges to keep.
        """
        nodes, parents, edge_types, level_offset = [roots], [], [], 0
        for fan_out in fan_outs:
            parent, edge = self._sample_edges(nodes[-1], fan_out, rng)
            kept = filter_edge_types(self._edge_type[edge]) if filter_edge_types else slice(None)
            parents.append(level_offset + parent[kept])
            edge_types.append(self._edge_type[edge[kept]])
            level_offset += len(nodes[-1])
            nodes.append(self._target[edge[kept]])
        ends = compute_offsets(list(map(len, nodes)))[1:]
        return NeighbourhoodTrees(np.concatenate(nodes), np.concatenate(parents), np.concatenate(edge_types), ends)

    def sample_neighbour(self, nodes: IntArray, rng: np.random.Generator) -> IntArray:
        """Return a random neighbour of each of `nodes`, whose degrees must be positive."""
        return np.asarray(self._target[self._edge_offsets[nodes] + rng.integers(self.degree[nodes])])

    def _sample_edges(
        self, nodes: IntArray, fan_out: int, rng: np.random.Generator | None
    ) -> tuple[IntArray, IntArray]:
        """Sample up to `fan_out` edges per node, stratified by weight. Return indices into `nodes` and the edges."""
        counts = self.degree[nodes].clip(max=fan_out)
        parent, edge = np.repeat(np.arange(len(nodes)), counts), concatenate_ranges(self._edge_offsets[nodes], counts)
        sampled_indices = np.flatnonzero(self.degree[nodes][parent] > fan_out)
        first, last = (self._edge_offsets[nodes[parent[sampled_indices]] + side] for side in (0, 1))
        quantiles = (
            edge[sampled_indices] - first + (0.5 if rng is None else rng.random(len(sampled_indices)))
        ) / fan_out
        weight_offsets = self._cumulative_weights[first] + (
            quantiles * (self._cumulative_weights[last] - self._cumulative_weights[first])
        ).astype(np.int64)
        edge[sampled_indices] = np.searchsorted(self._cumulative_weights, weight_offsets, "right") - 1
        return parent, edge
