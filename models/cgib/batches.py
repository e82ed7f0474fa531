"""Collates pairs into the index tensors of CGIB's forward pass: distinct molecules, and groups of padded atoms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from graphtune.datasets.graphs.batches import (
    EnvironmentCollator,
    Environments,
    group_by_size,
    split_by_cost,
    to_tensors,
)
from graphtune.datasets.graphs.packed import FloatArray, IntArray, compute_offsets
from graphtune.models.nn.stacking import get_stack_size
from graphtune.models.pairs.learners.network import MixtureIndex

# What one more group costs in kernel launches, as a number of padded feature values.
GROUP_OVERHEAD = {"cpu": 60_000, "cuda": 20_000_000}
# Feature values in one inference pass: on a CPU, few enough to stay near the cache.
MAX_PASS_VALUES = {"cpu": 4_000_000, "cuda": 200_000_000}


@dataclass(frozen=True)
class CgibInputs:
    """What all batches of one set of graphs share."""

    collator: EnvironmentCollator
    descriptors: list[Tensor | None]  # per branch, [graphs, features], scaled


@dataclass(frozen=True)
class MoleculeBatch:
    """The distinct molecules that one branch encodes. Atoms with the same environment share a row of its output."""

    parts: list[Environments]  # of bounded size; their rows are concatenated
    part_atoms: list[tuple[Tensor, ...]]  # per part, each atom's row in it and each molecule's atom count
    descriptors: Tensor | None  # [molecules, features], scaled
    atom_to_row: IntArray  # [atoms]
    atom_offsets: IntArray  # [molecules + 1]

    def count_atoms(self, molecule_ids: IntArray) -> IntArray:
        return self.atom_offsets[molecule_ids + 1] - self.atom_offsets[molecule_ids]


@dataclass(frozen=True)
class PaddingLayout:
    """Where the atoms of one side stand in the padded groups. A slot is an atom or a cell of padding."""

    masks: list[Tensor]  # per group, [pairs, width]: 1 on atoms, 0 on padding
    slot_to_row: Tensor  # [slots], with all groups flattened end to end: rows of the encoder's output
    atom_to_slot: Tensor  # [atoms]
    atom_to_row: Tensor  # [atoms]
    atom_count: Tensor  # [pairs]
    molecule_ids: Tensor  # [pairs]: indices into the `MoleculeBatch`

    @cached_property
    def group_sizes(self) -> list[int]:
        return [len(mask) for mask in self.masks]

    @cached_property
    def attention_biases(self) -> list[Tensor]:
        """Per group, [pairs, 1, width]: added to logits, it keeps attention off the padding."""
        return [mask.log()[:, None] for mask in self.masks]

    def pad_values(self, values: Tensor) -> list[Tensor]:
        """Return `values`, which is [atoms], as [pairs, width] per group, with zeros on the padding."""
        sizes = [mask.numel() for mask in self.masks]
        parts = values.new_zeros(sum(sizes)).scatter(0, self.atom_to_slot, values).split(sizes)
        return [part.view(mask.shape) for part, mask in zip(parts, self.masks, strict=True)]

    def sum_atoms(self, values: Iterable[Tensor]) -> Tensor:
        """Return [pairs]: the sum of padded `values` over each molecule's atoms."""
        return torch.cat([(value * mask).sum(1) for value, mask in zip(values, self.masks, strict=True)])


@dataclass(frozen=True)
class PairLayout:
    """The pairs of one pass, in the order of their groups."""

    rows: IntArray  # each one's index in the batch
    sides: tuple[PaddingLayout, PaddingLayout]
    conditions: Tensor  # [pairs, conditions], standardised


@dataclass(frozen=True)
class CgibBatch:
    molecules: list[MoleculeBatch]  # per branch
    passes: list[PairLayout]  # a training batch has one
    inverse_order: Tensor  # restores the batch's order in the concatenated outputs of `passes`
    mixtures: MixtureIndex | None


def collate_molecules(
    collator: EnvironmentCollator, graph_ids: IntArray, dim: int, descriptors: Tensor | None, is_training: bool
) -> MoleculeBatch:
    graphs, id_parts = collator.graphs, [graph_ids]
    if not is_training:
        id_parts = [graph_ids[part] for part in _split_passes(graphs.sizes[graph_ids] * dim / 4, collator.device)]
    parts = [collator.collate_environments(ids) for ids in id_parts]
    row_offsets = compute_offsets([len(part.colours) for part in parts])
    atom_arrays = [array for part in parts for array in (part.atom_to_environment, np.diff(part.graph_offsets))]
    id_tensor, *atom_tensors = to_tensors([graph_ids, *atom_arrays], collator.device)
    return MoleculeBatch(
        parts,
        list(batched(atom_tensors, 2)),
        None if descriptors is None else descriptors.index_select(0, id_tensor),
        np.concatenate([part.atom_to_environment + offset for part, offset in zip(parts, row_offsets, strict=False)]),
        compute_offsets(np.concatenate([np.diff(part.graph_offsets) for part in parts])),
    )


def plan_passes(sizes: Sequence[IntArray], dim: int, device: torch.device, is_training: bool) -> list[list[IntArray]]:
    """Return for each pass its groups of pairs. `sizes` has the atom counts of each side."""
    first, second = sizes
    passes = [np.arange(len(first))]
    if not is_training:
        order = np.lexsort((second, np.log(first) // 0.2))
        passes = [order[part] for part in _split_passes(((first + second) * dim + first * second)[order], device)]
    # On a GPU, padding costs each trial of a stack its own time, whereas a launch serves them all.
    overhead = GROUP_OVERHEAD["cpu"] if device.type == "cpu" else GROUP_OVERHEAD["cuda"] / get_stack_size()
    return [[rows[group] for group in group_by_size(first[rows], second[rows], overhead / dim)] for rows in passes]


def collate_side(
    molecules: MoleculeBatch, groups: list[IntArray], device: torch.device, dtype: torch.dtype
) -> PaddingLayout:
    """`groups` holds indices into `molecules`."""
    sizes = [molecules.count_atoms(ids) for ids in groups]
    masks = [np.arange(size.max()) < size[:, None] for size in sizes]
    # Padding repeats a molecule's first atom.
    atoms = [
        molecules.atom_offsets[ids][:, None] + np.where(mask, np.arange(mask.shape[1]), 0)
        for ids, mask in zip(groups, masks, strict=True)
    ]
    rows, is_atom = molecules.atom_to_row[np.concatenate(atoms, axis=None)], np.concatenate(masks, axis=None)
    arrays = is_atom, rows, np.flatnonzero(is_atom), rows[is_atom], np.concatenate(sizes), np.concatenate(groups)
    flat_mask, slot_to_row, atom_to_slot, atom_to_row, atom_count, molecule_ids = to_tensors(arrays, device)
    flat_masks = flat_mask.to(dtype).split([mask.size for mask in masks])
    group_masks = [flat.view(mask.shape) for flat, mask in zip(flat_masks, masks, strict=True)]
    return PaddingLayout(group_masks, slot_to_row, atom_to_slot, atom_to_row, atom_count.to(dtype), molecule_ids)


def _split_passes(costs: IntArray | FloatArray, device: torch.device) -> list[IntArray]:
    max_values = MAX_PASS_VALUES["cpu" if device.type == "cpu" else "cuda"]
    return [rows for rows in split_by_cost(costs, max_values / get_stack_size()) if len(rows)]
