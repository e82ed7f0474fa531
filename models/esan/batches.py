"""Collates bags of subgraphs into the index tensors of ESAN's forward pass."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graphtune.datasets.graphs.batches import EnvironmentCollator, Environments, MessagePassingIndex, to_tensor
from graphtune.datasets.graphs.packed import compute_offsets
from graphtune.models.esan.bags import Bags


@dataclass(frozen=True)
class EsanBatch:
    environments: Environments
    environment_counts: list[Tensor]  # per round, how many nodes of the subgraphs have each environment
    environment_nodes: list[Tensor]  # per round, the node of the graphs that one of those is a copy of
    graph_index: MessagePassingIndex  # of the graphs themselves; its `degree` is each node's number of copies
    node_to_environment: Tensor  # [nodes of the subgraphs]
    subgraph_offsets: Tensor  # [subgraphs]
    subgraph_sizes: Tensor  # [subgraphs]
    bag_offsets: Tensor  # [graphs]
    conditions: Tensor | None  # [graphs, conditions]


def collate_bags(bags: Bags, depth: int, is_dss: bool, conditions: Tensor | None, like: Tensor) -> EsanBatch:
    """The tensors get the device of `like`, and the counts its type."""
    device = like.device
    # In DSS a node's state also depends on which node of the graph it is.
    collator = EnvironmentCollator(bags.subgraphs, depth, device, bags.node_index if is_dss else None)
    environments = collator.collate_environments(np.arange(len(bags.subgraphs)))
    last_nodes = np.empty(environments.atom_to_environment.max() + 1, np.int64)
    last_nodes[environments.atom_to_environment] = bags.node_index
    counts = [to_tensor(np.bincount(environments.atom_to_environment), device).to(like.dtype)]
    nodes = [to_tensor(last_nodes, device)]
    for index in reversed(environments.rounds):
        counts.insert(0, counts[0].new_zeros(len(index.degree)).index_add_(0, index.previous_index, counts[0]))
        nodes.insert(0, nodes[0].new_zeros(len(index.degree)).index_copy_(0, index.previous_index, nodes[0]))
    source, target, edge_type = to_tensor(bags.edges.T, device)
    copy_counts = to_tensor(np.bincount(bags.node_index), device)
    return EsanBatch(
        environments,
        counts,
        nodes,
        MessagePassingIndex(torch.arange(len(copy_counts), device=device), source, target, edge_type, {}, copy_counts),
        to_tensor(environments.atom_to_environment, device),
        to_tensor(environments.graph_offsets[:-1], device),
        to_tensor(bags.subgraphs.sizes, device),
        to_tensor(compute_offsets(bags.sizes)[:-1], device),
        conditions,
    )
