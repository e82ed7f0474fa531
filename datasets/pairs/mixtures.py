"""Mixtures of molecules, in canonical form."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray, IntArray

MAX_COMPONENTS = 8
FRACTION_DECIMALS = 9


@dataclass(frozen=True)
class Mixtures:
    """A row's distinct molecules in ascending order. Unused columns repeat the first, with a fraction of 0."""

    components: IntArray  # [rows, components]
    fractions: FloatArray  # the same shape; each row sums to 1

    @classmethod
    def from_components(cls, components: IntArray, fractions: FloatArray) -> Self:
        """Sum the `fractions` of repeated `components`, and drop those at zero. Each row needs a positive sum."""
        is_same = components[:, :, None] == components[:, None, :]
        totals = (is_same * fractions[:, None, :]).sum(2) / fractions.sum(1, keepdims=True)
        totals = np.where(np.tril(is_same, -1).any(2), 0, totals.round(FRACTION_DECIMALS))
        order = np.lexsort((components, totals == 0), axis=1)
        components, totals = np.take_along_axis(components, order, 1), np.take_along_axis(totals, order, 1)
        return cls(np.where(totals > 0, components, components[:, :1]), totals)

    def select_rows(self, rows: IntArray) -> "Mixtures":
        return Mixtures(self.components[rows], self.fractions[rows])
