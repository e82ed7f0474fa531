"""The subgraph around each of many queried triples, by sparse matrix products."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array

from graphtune.datasets.graphs.packed import FloatArray, IntArray, compute_offsets, concatenate_ranges

MAX_MIDPOINTS = 12  # of paths between a query's ends, the shortest first
MAX_NEIGHBOURS = 2  # of each end, by each relation


@dataclass(frozen=True)
class Subgraphs:
    """Many subgraphs as one graph. The first edges are the queries, one each."""

    query_count: int
    node_count: int
    source: IntArray
    target: IntArray
    relation: IntArray  # plus the number of relations, for an inverse edge
    query_index: IntArray  # which subgraph the edge is in


class KnowledgeGraph:
    def __init__(self, triples: IntArray, entity_count: int, relation_count: int) -> None:
        head, relation, tail = np.unique(triples, axis=0).T
        self.entity_count, self.relation_count = entity_count, relation_count
        self._directed_edges = _build_edge_matrix(head, tail, relation, entity_count)
        self._edges = _build_edge_matrix(
            np.r_[head, tail], np.r_[tail, head], np.r_[relation, relation + relation_count], entity_count
        )
        self.degree = np.diff(self._edges.indptr).astype(np.int64)
        self._tiebreak = self.degree / (self.degree.max() + 1)  # below 1, so it only breaks ties of distance
        # Undirected, with self-loops.
        self._adjacency = _build_mask(
            np.r_[head, tail, :entity_count], np.r_[tail, head, :entity_count], (entity_count, entity_count)
        )

    def find_neighbourhoods(self, queries: IntArray, hops: int, enclosing: bool) -> csr_array:
        """Mask [queries, entities] within `hops` of both endpoints, or of either. No path uses the queried edge."""
        near_head, near_tail = (
            self._find_reachable(edges, centre, hops) for edges, centre in self._iterate_endpoint_edges(queries)
        )
        return (near_head.multiply(near_tail) if enclosing else near_head + near_tail) + self._mask_endpoints(queries)

    def find_path_entities(self, queries: IntArray, hops: int) -> csr_array:
        """Mask [queries, entities] on the shortest paths of up to 2 `hops` edges, and a few of each end's neighbours.

        Unlike a neighbourhood, this stays small around hubs. Ties go to the entities with the fewest edges.
        """
        ends, sides = self._mask_endpoints(queries), [edges for edges, _ in self._iterate_endpoint_edges(queries)]
        frontiers = [self._find_frontiers(edges, ends, hops) for edges in sides]
        from_head, from_tail = (
            sum((frontier * distance for distance, frontier in enumerate(side_frontiers, 1)), csr_array(ends.shape))
            for side_frontiers in frontiers
        )
        path_lengths = (from_head + from_tail).multiply(from_head.multiply(from_tail) > 0).tocoo()
        kept = _select_smallest_per_group(
            path_lengths.row, path_lengths.data + self._tiebreak[path_lengths.col], MAX_MIDPOINTS
        )
        members = midpoints = _build_mask(path_lengths.row[kept], path_lengths.col[kept], ends.shape)
        for edges, side_frontiers in zip(sides, frontiers, strict=True):
            path_entities = midpoints.multiply(side_frontiers[-1])
            for frontier in reversed(side_frontiers[:-1]):
                path_entities = (path_entities @ self._adjacency + midpoints).multiply(frontier)
                members = members + path_entities
            outward = np.flatnonzero((edges.col[:, None] != queries[edges.row][:, [0, 2]]).all(1))
            group = edges.row[outward].astype(np.int64) * 2 * self.relation_count + edges.data[outward]
            kept = outward[_select_smallest_per_group(group, self._tiebreak[edges.col[outward]], MAX_NEIGHBOURS)]
            members = members + _build_mask(edges.row[kept], edges.col[kept], ends.shape)
        return members + ends

    def extract_subgraphs(self, queries: IntArray, members: csr_array) -> Subgraphs:
        """Return all edges among each query's `members`, except an observed copy of the query and its inverse."""
        head, relation, tail = queries.T
        entity, rows = members.indices, np.arange(len(queries))
        # A table from a query and an entity to its node, from 1. Its columns are only the entities that occur.
        column = np.zeros(self.entity_count, np.int64)
        column[entity] = 1
        used = np.flatnonzero(column)
        width = len(used) + 1
        column[used] = np.arange(1, width)
        node_query, node = np.repeat(rows, np.diff(members.indptr)), np.zeros(len(rows) * width, np.int32)
        node[node_query * width + column[entity]] = np.arange(1, len(entity) + 1)
        head_node, tail_node = (node[rows * width + column[ends]].astype(np.int64) - 1 for ends in (head, tail))

        outgoing = self._directed_edges[entity]
        source = np.repeat(np.arange(len(entity)), np.diff(outgoing.indptr))
        query = node_query.take(source)
        target = node.take(query * width + column.take(outgoing.indices))
        head_edges = concatenate_ranges(
            outgoing.indptr[head_node], outgoing.indptr[head_node + 1] - outgoing.indptr[head_node]
        )
        copies = head_edges[
            (target[head_edges] == tail_node[query[head_edges]] + 1)
            & (outgoing.data[head_edges] == relation[query[head_edges]])
        ]
        target[copies] = 0
        inside = np.flatnonzero(target)
        source, target, edge_type, query = (x.take(inside) for x in (source, target - 1, outgoing.data, query))
        parts = (
            (head_node, source, target),
            (tail_node, target, source),
            (relation, edge_type, edge_type + self.relation_count),
            (rows, query, query),
        )
        return Subgraphs(len(queries), len(entity), *map(np.concatenate, parts))

    def _mask_endpoints(self, queries: IntArray) -> csr_array:
        return _build_mask(
            np.arange(len(queries)).repeat(2), queries[:, [0, 2]].ravel(), (len(queries), self.entity_count)
        )

    def _iterate_endpoint_edges(self, queries: IntArray) -> Iterator[tuple[coo_array, IntArray]]:
        """Yield ([queries, entities] relations, endpoints) for heads and then tails, without the queried edge."""
        head, relation, tail = queries.T
        for centre, query_relation, other in ((head, relation, tail), (tail, relation + self.relation_count, head)):
            edges = self._edges[centre].tocoo()
            allowed = (edges.data != query_relation[edges.row]) | (edges.col != other[edges.row])
            yield coo_array((edges.data[allowed], (edges.row[allowed], edges.col[allowed])), shape=edges.shape), centre

    def _find_frontiers(self, edges: coo_array, ends: csr_array, hops: int) -> list[csr_array]:
        """Mask the entities at each distance from 1 to `hops`, on paths that avoid `ends`."""
        frontiers = [_build_mask(edges.row, edges.col, ends.shape) > ends]
        visited = ends
        for _ in range(hops - 1):
            visited = visited + frontiers[-1]
            frontiers.append(frontiers[-1] @ self._adjacency > visited)
        return frontiers

    def _find_reachable(self, edges: coo_array, centre: IntArray, hops: int) -> csr_array:
        """Mask the entities within `hops`. `centre` is never expanded, so no path uses the queried edge."""
        reached = _build_mask(edges.row, edges.col, edges.shape)
        for _ in range(hops - 1):
            reached.data &= reached.indices != np.repeat(centre, np.diff(reached.indptr))
            reached = reached @ self._adjacency
        return reached


def _build_mask(rows: IntArray, columns: IntArray, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), bool), (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)


def _select_smallest_per_group(group: IntArray, key: FloatArray, count: int) -> IntArray:
    """Return the indices of the `count` smallest values of `key` in each `group`."""
    order = np.lexsort((key, group))
    return np.asarray(order[np.arange(len(order)) - np.searchsorted(group[order], group[order]) < count])


def _build_edge_matrix(source: IntArray, target: IntArray, edge_type: IntArray, size: int) -> csr_array:
    """Return a matrix whose entries are `edge_type`. Parallel edges are not merged."""
    order, start = np.argsort(source, kind="stable"), compute_offsets(np.bincount(source, minlength=size))
    return csr_array((edge_type[order], target[order].astype(np.int32), start.astype(np.int32)), shape=(size, size))
