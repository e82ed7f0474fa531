"""GraphSAGE (Hamilton et al., 2017) on sampled neighbourhoods, with a vector for each edge type."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from graphtune.datasets.graphs.batches import to_tensor
from graphtune.datasets.graphs.neighbours import NeighbourhoodTrees


@dataclass(frozen=True)
class TreeIndex:
    """The edges of `NeighbourhoodTrees`, on a device."""

    parent: Tensor  # [edges]
    edge_type: Tensor  # [edges]
    level_ends: list[int]

    @classmethod
    def from_trees(cls, trees: NeighbourhoodTrees, device: torch.device) -> Self:
        return cls(to_tensor(trees.parent, device), to_tensor(trees.edge_type, device), trees.level_ends.tolist())


class Sage(nn.Module):
    def __init__(self, dim: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * dim, dim), nn.LayerNorm(dim), nn.ReLU()) for _ in range(layers)
        )

    def forward(self, trees: TreeIndex, x: Tensor, edge_embeddings: Tensor) -> list[Tensor]:
        """Return `x` and the states after each layer of x_i = U [x_i, mean_j relu(x_j + e_ij)].

        `x` is [tree nodes, dim] and `edge_embeddings` is [edge types, dim]. Each layer drops the outermost level.
        """
        root_count, states = trees.level_ends[0], [x]
        degree = x.new_zeros(len(x)).index_add_(0, trees.parent, x.new_ones(len(trees.parent))).clamp_min(1)[:, None]
        for layer, inner_count in zip(self.layers, reversed(trees.level_ends[:-1]), strict=True):
            x = states[-1]
            edge_count = len(x) - root_count
            messages = edge_embeddings.index_select(0, trees.edge_type[:edge_count]).add_(x[root_count:]).relu_()
            total = x.new_zeros(inner_count, x.shape[1]).index_add_(0, trees.parent[:edge_count], messages)
            states.append(layer(torch.cat([x[:inner_count], total / degree[:inner_count]], 1)))
        return states
