"""The atoms of a batch of pairs, padded in groups of similar size, and their interaction."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from graphtune.models.cgib.batches import PaddingLayout
from graphtune.models.nn.embedding_sums import gather_rows
from graphtune.models.nn.stacking import get_stack_size


@dataclass(frozen=True)
class EncodedMolecules:
    """The encoder's output for a `MoleculeBatch`."""

    embeddings: Tensor  # [environments, dim], of unit length
    environment_hashes: Tensor  # [environments, rounds + 1]
    descriptor_embeddings: Tensor | None  # [molecules, head_dim]
    fragment_sums: Tensor | None  # [molecules, head_dim]


@dataclass(frozen=True)
class AtomSets:
    """The atom features of one side: per group, [pairs, width, features]. Padding holds arbitrary values."""

    groups: list[Tensor]
    layout: PaddingLayout
    molecules: EncodedMolecules

    @classmethod
    def from_molecules(cls, molecules: EncodedMolecules, layout: PaddingLayout) -> Self:
        slots = gather_rows(molecules.embeddings, layout.slot_to_row).split([mask.numel() for mask in layout.masks])
        groups = [part.unflatten(0, mask.shape) for part, mask in zip(slots, layout.masks, strict=True)]
        return cls(groups, layout, molecules)

    def replace_groups(self, groups: Iterable[Tensor]) -> Self:
        return replace(self, groups=list(groups))

    def flatten_atoms(self) -> Tensor:
        """Return [atoms, features], molecule after molecule."""
        return gather_rows(torch.cat([group.flatten(0, 1) for group in self.groups]), self.layout.atom_to_slot)

    def sum_weighted(self, weights: Iterable[Tensor]) -> Tensor:
        """Return [pairs, features], for `weights` in padded form."""
        return torch.cat([row[:, None].bmm(group) for row, group in zip(weights, self.groups, strict=True)])[:, 0]

    def pool_by_attention(self, query: Tensor) -> Tensor:
        """Return [pairs, features]: each molecule's atoms, averaged by their softmax agreement with its `query`."""
        parts = zip(
            self.groups, query[:, None].split(self.layout.group_sizes), self.layout.attention_biases, strict=True
        )
        if get_stack_size() > 1:  # `vmap` cannot batch the hand-written gradient
            return torch.cat([_compute_attention(*part).bmm(part[0]) for part in parts])[:, 0]
        return torch.cat([_AttentionPooling.apply(*part) for part in parts])[:, 0]

    @torch.no_grad()
    def compute_moments(self) -> tuple[Tensor, Tensor]:
        """Return each molecule's mean and deviation per feature, as constants."""
        atom_count, masks = self.layout.atom_count[:, None], self.layout.masks
        mean = self.sum_weighted(masks) / atom_count
        centres = mean[:, None].split(self.layout.group_sizes)
        squares = self.replace_groups(
            (group - centre).square() for group, centre in zip(self.groups, centres, strict=True)
        )
        return mean, (squares.sum_weighted(masks) / atom_count).sqrt()


def compute_interaction(first: AtomSets, second: AtomSets) -> tuple[AtomSets, AtomSets]:
    """H1 = [E1, I E2] and H2 = [E2, I^T E1], where I = E1 E2^T is one map per pair (CGIB, section 4.2)."""
    h1, h2 = [], []
    for e1, e2, mask1, mask2 in zip(first.groups, second.groups, first.layout.masks, second.layout.masks, strict=True):
        (_, rows, dim), columns = e1.shape, e2.shape[1]
        if 2 * (rows + columns) * dim < 3 * rows * columns:  # then E1 (E2^T E2) is the cheaper order
            gram1, gram2 = (e1 * mask1[:, :, None]).mT.bmm(e1), (e2 * mask2[:, :, None]).mT.bmm(e2)
            from_second, from_first = e1.bmm(gram2), e2.bmm(gram1)
        else:
            interaction = e1.bmm(e2.mT) * (mask1[:, :, None] * mask2[:, None, :])
            from_second, from_first = interaction.bmm(e2), interaction.mT.bmm(e1)
        h1.append(torch.cat([e1, from_second], 2))
        h2.append(torch.cat([e2, from_first], 2))
    return first.replace_groups(h1), second.replace_groups(h2)


def _compute_attention(atoms: Tensor, query: Tensor, bias: Tensor) -> Tensor:
    return bias.baddbmm(query, atoms.mT).softmax(2)


class _AttentionPooling(torch.autograd.Function):
    """softmax(q H^T + bias) H. Autograd would write H's gradient in two parts and add them; this writes it once."""

    @staticmethod
    def forward(ctx: Any, atoms: Tensor, query: Tensor, bias: Tensor) -> Tensor:
        weights = _compute_attention(atoms, query, bias)
        ctx.save_for_backward(atoms, query, weights)
        return weights.bmm(atoms)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        atoms, query, weights = ctx.saved_tensors
        weight_gradient = gradient.bmm(atoms.mT)
        logit_gradient = weights * (weight_gradient - (weights * weight_gradient).sum(2, keepdim=True))
        atom_gradient = torch.cat([weights, logit_gradient], 1).mT.bmm(torch.cat([gradient, query], 1))
        return atom_gradient, logit_gradient.bmm(atoms), None
