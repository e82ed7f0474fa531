"""Adapts pre-trained tensors to a table's conditions and targets."""

from collections.abc import Mapping

import torch
from torch import Tensor

RIDGE_PENALTY = 0.1  # relative to the mean variance of the hidden features


def pad_input_columns(source: Mapping[str, Tensor], parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `source`, with zero columns where a matrix of `parameters` has more inputs, which are conditions."""
    padded = dict(source)
    for name in source.keys() & parameters.keys():
        if source[name].dim() == 2 and (missing_count := parameters[name].shape[1] - source[name].shape[1]) > 0:
            padded[name] = torch.nn.functional.pad(source[name], (0, missing_count))
    return padded


def fit_output_weights(hidden: Tensor, source_weights: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights and the bias that map `hidden`, [rows, features], to `target`, [rows].

    They are the best multiple of `source_weights`, plus a ridge regression on what that leaves. Without this, the
    first gradients of a target with another scale or sign would overwrite the pre-trained features.
    """
    means, target_mean = hidden.mean(0), target.mean()
    hidden, target = hidden - means, target - target_mean
    source_output = hidden @ source_weights
    factor = (source_output @ target) / source_output.square().sum().clamp_min(1e-12)
    gram = hidden.T @ hidden
    gram.diagonal().add_(RIDGE_PENALTY * gram.diagonal().mean() + 1e-12)
    weights = factor * source_weights + torch.linalg.solve(gram, hidden.T @ (target - factor * source_output))
    return weights, target_mean - means @ weights
