"""Learned vectors for hashed atom environments, which let a narrow network learn in minutes."""

import torch
from torch import Tensor, nn

from graphtune.models.nn.embedding_sums import sum_bags, sum_rows

# Adam moves every weight at much the same pace, so this factor lets the table keep up with the encoder.
EMBEDDING_GAIN = 6


class FragmentEmbedding(nn.Module):
    """[environments, dim], added to the encoder's output: a vector for the atom, and one for it with its neighbours."""

    def __init__(self, buckets: int, radius: int, dim: int) -> None:
        super().__init__()
        self.radius_count = min(radius, 1) + 1
        self.table = nn.Parameter(torch.zeros(buckets, dim))

    def forward(self, colours: Tensor) -> Tensor:
        buckets = colours[:, : self.radius_count] % len(self.table)
        return EMBEDDING_GAIN * sum_rows(self.table, buckets)


class FragmentSum(nn.Module):
    """[molecules, width]: the sum over the environments up to `radius` bonds wide, as in a count fingerprint."""

    def __init__(self, buckets: int, radius: int, width: int) -> None:
        super().__init__()
        self.radius_count = radius + 1
        self.table = nn.Parameter(torch.randn(buckets, width) * 0.01)

    def forward(
        self, environment_hashes: Tensor, atom_to_row: Tensor, atom_counts: Tensor, atom_weights: Tensor | None = None
    ) -> Tensor:
        """`atom_to_row` indexes `environment_hashes`, for consecutive molecules with `atom_counts` atoms."""
        buckets = (environment_hashes[:, : self.radius_count] % len(self.table)).index_select(0, atom_to_row)
        weights = None if atom_weights is None else atom_weights[:, None].expand(buckets.shape).flatten()
        return sum_bags(self.table, buckets.flatten(), atom_counts * buckets.shape[1], weights)
