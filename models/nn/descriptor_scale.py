"""Molecular descriptors as a network's input."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

QUANTILE_COUNT = 64
MAX_DEVIATIONS = 6


class DescriptorScaler(nn.Module):
    """Each descriptor twice: as its quantile among the training molecules, and standardised.

    The quantile tames heavy tails. The standardised value keeps growing past the training molecules, as many
    properties do. A descriptor that is constant in training gives zeros.
    """

    quantiles: Tensor  # [descriptors, QUANTILES]
    moments: Tensor  # [2, descriptors]: the mean, and one over the deviation

    def __init__(self, descriptors: int) -> None:
        super().__init__()
        self.output_dim = 2 * descriptors
        self.register_buffer("quantiles", torch.zeros(descriptors, QUANTILE_COUNT))
        self.register_buffer("moments", torch.zeros(2, descriptors))

    def fit(self, values: NDArray[np.float32]) -> None:
        levels, varies = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT, np.ptp(values, axis=0) > 0
        self.quantiles.copy_(torch.tensor(np.quantile(values, levels, axis=0, method="nearest").T))
        self.moments.copy_(torch.tensor(np.stack([values.mean(0), varies / np.where(varies, values.std(0), 1)])))

    @torch.no_grad()
    def copy_from(self, state: Mapping[str, Tensor], prefix: str, input_weights: Iterable[Tensor]) -> None:
        """Take the scaling at `prefix` in a source network's `state`, on which `input_weights` were trained.

        A descriptor that was constant in the source keeps its current scaling. Its columns of `input_weights` were
        never trained and are set to 0, so the network starts with the source's outputs and can still learn from it.
        """
        if f"{prefix}moments" not in state:
            return
        quantiles, moments = (state[prefix + name].to(self.moments) for name in ("quantiles", "moments"))
        varies = moments[1] > 0
        self.quantiles[varies], self.moments[:, varies] = quantiles[varies], moments[:, varies]
        for weight in input_weights:
            weight[:, ~varies.repeat(2)] = 0

    def forward(self, values: Tensor) -> Tensor:
        """[molecules, descriptors] to [molecules, features]."""
        (mean, scale), columns = self.moments, values.T.to(self.quantiles.dtype).contiguous()
        below, up_to = (torch.searchsorted(self.quantiles, columns, right=right).T for right in (False, True))
        rank = ((below + up_to) / QUANTILE_COUNT - 1) * (scale > 0)
        return torch.cat([2 * rank, ((values - mean) * scale).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)], 1)
