"""Batches for a user's network, beside PyG's `DataLoader` over ready-made `Data` objects with the same features."""

from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.networks import load_paper_setup, measure_call_rate, repeat_epochs
from graphtune.models.nn.pyg import import_torch_geometric
from graphtune.models.pairs.learners.user_network import GraphCollator

import_torch_geometric()

from torch_geometric.data import Data  # noqa: E402
from torch_geometric.loader import DataLoader  # noqa: E402


def measure_batching_rate(program: str, space: str, dataset: str, batch_size: str) -> float:
    """Return pairs per second of CPU time, in shuffled batches with both molecules and the targets."""
    torch.set_num_threads(1)
    train = load_paper_setup(space, dataset)[1].select_split("train")
    size, rng = int(batch_size), np.random.default_rng(0)
    collator = GraphCollator(train.graphs, train.spec.features, torch.device("cpu"))

    def iterate_epoch() -> Iterator[tuple]:
        for rows in rng.permutation(len(train))[: len(train) // size * size].reshape(-1, size):
            pairs = train.select_rows(rows)
            yield collator(pairs.first), collator(pairs.second), torch.from_numpy(pairs.target)

    if program == "graphtune":
        batches = repeat_epochs(iterate_epoch)
    else:
        single_graphs = (collator(np.array([index])) for index in range(len(train.graphs)))
        graphs = [Data(graph.x, graph.edge_index, graph.edge_attr) for graph in single_graphs]
        rows = [(graphs[a], graphs[b], y) for a, b, y in zip(train.first, train.second, train.target, strict=True)]
        batches = repeat_epochs(DataLoader(rows, size, shuffle=True, drop_last=True).__iter__)
    return size * measure_call_rate(lambda: next(batches))
