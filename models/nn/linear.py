"""A linear layer whose large products on a CPU go through oneDNN.

With AVX-512, oneDNN is twice as fast as MKL on AMD cores; without, it is slower. It compiles a kernel for each new
shape, and every batch has its own, so small products stay with MKL.
"""

import torch
from torch import Tensor, nn

from graphtune.models.nn.precision import has_bfloat16
from graphtune.models.nn.stacking import get_stack_size

MIN_MULTIPLICATIONS = 100_000_000
USE_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias)


def apply_linear(rows: Tensor, weight: Tensor, added: Tensor | None = None) -> Tensor:
    """rows weight^T + added. Training multiplies in bfloat16 where the CPU has it; predicting never does."""
    large = get_stack_size() == 1 and rows.dim() == 2 and len(rows) * weight.numel() >= MIN_MULTIPLICATIONS
    if not (USE_ONEDNN and large and rows.is_cpu and rows.dtype == torch.float32):
        return nn.functional.linear(rows, weight, added)
    if torch.is_grad_enabled() and has_bfloat16(rows.device):
        product = nn.functional.linear(rows.bfloat16(), weight.bfloat16()).float()
    else:
        product = nn.functional.linear(rows.contiguous().to_mkldnn(), weight.contiguous()).to_dense()
    return product if added is None else product.add_(added)
