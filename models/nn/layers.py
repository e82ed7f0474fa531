"""Message passing on distinct atom environments: the parts that families share."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from graphtune.datasets.graphs.batches import Environments, MessagePassingIndex
from graphtune.datasets.graphs.featuriser import FeatureSpec
from graphtune.models.nn.embedding_sums import gather_rows, sum_rows
from graphtune.models.nn.linear import Linear


class AtomEmbedding(nn.Module):
    """A linear map of an atom's one-hot labels and numeric values."""

    offsets: Tensor

    def __init__(self, features: FeatureSpec, dim: int) -> None:
        super().__init__()
        sizes = features.label_sizes
        self.register_buffer("offsets", torch.tensor([0, *sizes[:-1]]).cumsum(0), persistent=False)
        self.labels = nn.EmbeddingBag(sum(sizes), dim, mode="sum")
        nn.init.normal_(self.labels.weight, std=0.5 / math.sqrt(len(sizes)))
        self.values = nn.Linear(features.values, dim, bias=False) if features.values else None

    def forward(self, atoms: Environments) -> Tensor:
        rows: Tensor = sum_rows(self.labels.weight, atoms.labels + self.offsets)
        return rows if self.values is None else rows + self.values(atoms.values.to(rows.dtype))


def build_bond_features(features: FeatureSpec) -> NDArray[np.float32]:
    """[kinds of bond, one-hot features]"""
    sizes = features.edge_sizes
    codes = np.unravel_index(np.arange(math.prod(sizes)), sizes)
    return np.hstack([np.eye(size, dtype=np.float32)[code] for size, code in zip(sizes, codes, strict=True)])


class MessagePassingLayer(nn.Module):
    """Maps [environments of the last round, dim] to [environments of this round, dim]."""

    bonds: Tensor  # [kinds of bond, one-hot features]

    def __init__(self, features: FeatureSpec) -> None:
        super().__init__()
        self.register_buffer("bonds", torch.from_numpy(build_bond_features(features)), persistent=False)


class GinLayer(MessagePassingLayer):
    """GIN with bond features (Hu et al., 2020): MLP(x_i + sum_j relu(x_j + e_ji))."""

    def __init__(self, features: FeatureSpec, dim: int) -> None:
        super().__init__(features)
        self.bond = nn.Linear(self.bonds.shape[1], dim)
        self.mlp = nn.Sequential(Linear(dim, 2 * dim), nn.ReLU(inplace=True), Linear(2 * dim, dim))

    def forward(self, x: Tensor, index: MessagePassingIndex) -> Tensor:
        messages = gather_rows(x, index.source).add_(gather_rows(self.bond(self.bonds), index.edge_type)).relu_()
        output: Tensor = self.mlp(gather_rows(x, index.previous_index).index_add_(0, index.target, messages))
        return output
