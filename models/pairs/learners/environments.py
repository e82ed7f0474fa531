"""Counts of atom environments, as in a Morgan fingerprint."""

import numpy as np
from scipy.sparse import csr_array

from graphtune.datasets.graphs.packed import FloatArray, IntArray, PackedGraphs

SIMILARITY_RADIUS = 2


def build_count_matrix(graphs: PackedGraphs, column: IntArray, columns: int) -> csr_array:
    """[graphs, columns] counts, from the [radii, atoms] column of each environment. A negative one is not counted."""
    graph = np.broadcast_to(np.repeat(np.arange(len(graphs)), graphs.sizes), column.shape)
    counted = column >= 0
    ones = np.ones(counted.sum(), np.float32)
    return csr_array((ones, (graph[counted], column[counted])), shape=(len(graphs), columns))


def compute_nearest_similarity(graphs: PackedGraphs, query_ids: IntArray, reference_ids: IntArray) -> FloatArray:
    """Return [graphs, columns] counts. `column` is [radii, atoms], and negative for an environment to skip."""
    selected = graphs.select_graphs(np.r_[query_ids, reference_ids])
    colours, column = np.unique(selected.compute_colours(SIMILARITY_RADIUS), return_inverse=True)
    present = build_count_matrix(selected, column, len(colours)).sign()
    sizes, shared = present.sum(1), (present[: len(query_ids)] @ present[len(query_ids) :].T).toarray()
    return np.asarray((shared / (sizes[: len(query_ids), None] + sizes[len(query_ids) :] - shared)).max(1), np.float64)
