"""Hashes that identify a row's molecules, system and inputs by structure, in any table."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from graphtune.datasets.graphs.packed import BoolArray, FloatArray, HashArray, IntArray, mix_hashes
from graphtune.datasets.pairs.data import Pairs


@dataclass(frozen=True)
class RowKeys:
    """A system is a row's set of molecules in their roles, at any fractions and conditions."""

    molecules: HashArray  # [rows, molecule columns]: of the molecule and its role
    weights: FloatArray  # the same shape: 1, or a component's fraction. A repeated molecule has 0
    system: HashArray  # [rows]
    conditions: HashArray  # [rows]
    inputs: HashArray  # [rows]: of the system, the fractions and the conditions

    @classmethod
    def from_pairs(cls, pairs: Pairs) -> Self:
        members = pairs.members
        molecules = mix_hashes(pairs.graphs.compute_hashes()[members] + get_column_roles(pairs).astype(np.uint64))
        weights = np.ones(members.shape)
        if pairs.mixture:
            weights[:, int(pairs.spec.ordered) :] = pairs.mixture.fractions
        is_same = molecules[:, :, None] == molecules[:, None, :]
        weights = np.where(np.tril(is_same, -1).any(2), 0, (is_same * weights[:, None, :]).sum(2))
        system = mix_hashes(molecules.sum(1, np.uint64, where=weights > 0))
        conditions = np.zeros(len(pairs), np.uint64)
        for column in pairs.extra.T:
            conditions = mix_hashes(conditions + _to_bits(column))
        inputs = mix_hashes(mix_hashes(molecules + _to_bits(weights)).sum(1, np.uint64, where=weights > 0)) + conditions
        return cls(molecules, weights, system, conditions, inputs)


def get_column_roles(pairs: Pairs) -> IntArray:
    """Return the role, 0 or 1, of each column of `pairs.members`. Unordered rows have only role 0."""
    return np.minimum(np.arange(len(pairs.spec.molecule_names)), int(pairs.spec.ordered))


def hash_cells(row_hashes: HashArray, target_index: IntArray | int) -> HashArray:
    """Return a hash of `row_hashes` and `target_index`, which are broadcast together."""
    return mix_hashes(row_hashes + np.asarray(target_index, np.uint64))


def hash_measured_cells(pairs: Pairs, row_hashes: HashArray, include_bounds: bool = True) -> HashArray:
    """Return the sorted `hash_cells` of the target values that `pairs` has. Sampled negatives are not measured."""
    is_measured = ~np.isnan(pairs.target) & (include_bounds | ~pairs.is_bound)
    if pairs.spec.listed_share:
        is_measured &= pairs.target != 0
    rows, target_index = np.nonzero(is_measured.reshape(len(pairs), -1))
    return np.unique(hash_cells(row_hashes[rows], target_index))


def search_hashes(sorted_hashes: HashArray, hashes: HashArray) -> tuple[IntArray, BoolArray]:
    """Return the index of each of `hashes` in `sorted_hashes`, and whether it is there."""
    index = np.searchsorted(sorted_hashes, hashes)
    is_present = index < len(sorted_hashes)
    is_present[is_present] = sorted_hashes[index[is_present]] == hashes[is_present]
    return index, is_present


def _to_bits(values: FloatArray) -> HashArray:
    """Round to float32, so that a unit conversion's rounding error does not change a hash. -0 equals 0."""
    return (np.nan_to_num(values, nan=np.inf).astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.uint64)
