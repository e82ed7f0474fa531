"""Gathers and sums of embedding rows, for one network or for a stack of them.

`torch.func.vmap` has no batching rule for `embedding_bag`, and would run it once per trial.
"""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csc_array
from torch import Tensor, nn

from graphtune.models.nn.stacking import get_stack_size

MIN_SPARSE_INDEX_COUNT = 4096  # with fewer indices, building a sparse matrix costs more than it saves


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]` for one-dimensional `indices`."""
    if not _uses_sparse_gradient(table, indices):
        return table.index_select(0, indices)
    rows = table.detach().index_select(0, indices)
    output: Tensor = _SparseTableGradient.apply(rows, table, indices, torch.arange(len(indices)), None)
    return output


def sum_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Return [bags, width] for `indices` of shape [bags, rows per bag] into `table`."""
    if get_stack_size() == 1:
        offsets = torch.arange(0, indices.numel(), indices.shape[1], device=indices.device)
        return _compute_embedding_bag(table, indices.flatten(), offsets, None)
    rows: Tensor = table.index_select(0, indices.flatten()).unflatten(0, indices.shape)
    return rows.sum(1)


def sum_bags(table: Tensor, indices: Tensor, bag_sizes: Tensor, weights: Tensor | None) -> Tensor:
    """Return [bags, width]: sums of consecutive runs of `table[indices] * weights`, whose lengths are `bag_sizes`."""
    if get_stack_size() == 1:
        return _compute_embedding_bag(table, indices, bag_sizes.cumsum(0) - bag_sizes, weights)
    if weights is None:
        weights = torch.ones_like(indices, dtype=table.dtype)
    cells = torch.repeat_interleave(bag_sizes, output_size=len(indices)) * len(table) + indices
    counts = weights.new_zeros(len(bag_sizes) * len(table)).scatter_add(0, cells, weights)
    return counts.view(len(bag_sizes), -1) @ table


def _compute_embedding_bag(table: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor | None) -> Tensor:
    if not _uses_sparse_gradient(table, indices):
        return nn.functional.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=weights)
    sums = nn.functional.embedding_bag(indices, table.detach(), offsets, mode="sum", per_sample_weights=weights)
    output: Tensor = _SparseTableGradient.apply(sums, table, indices, offsets, weights)
    return output


def _uses_sparse_gradient(table: Tensor, indices: Tensor) -> bool:
    is_single_cpu_training = get_stack_size() == 1 and table.is_cpu and torch.is_grad_enabled()
    return is_single_cpu_training and len(indices) >= MIN_SPARSE_INDEX_COUNT


class _SparseTableGradient(torch.autograd.Function):
    """Adds the gradient of `table` to `sums`, which were computed from `table.detach()`.

    The gradient is one sparse product in SciPy. torch's CPU kernels sort the indices or dispatch once per row.
    """

    @staticmethod
    def forward(
        ctx: Any, sums: Tensor, table: Tensor, indices: Tensor, offsets: Tensor, weights: Tensor | None
    ) -> Tensor:
        ctx.save_for_backward(indices, offsets, weights)
        ctx.row_count = len(table)
        ctx.mark_dirty(sums)  # so that the result is no view, and callers may modify it in place
        return sums

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        indices, offsets, weights = ctx.saved_tensors
        values = gradient.new_ones(len(indices)) if weights is None else weights.detach()
        entries = values.numpy(), indices.numpy(), np.append(offsets.numpy(), len(indices))
        bag_matrix = csc_array(entries, shape=(ctx.row_count, len(offsets)))
        return gradient, torch.from_numpy(bag_matrix @ gradient.numpy()), None, None, None
