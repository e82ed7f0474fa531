"""Which floating-point types the hardware computes natively."""

from functools import cache
from pathlib import Path

import torch

CPU_INFO_PATH = Path("/proc/cpuinfo")


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` is a CPU that multiplies in bfloat16. Emulating that is slower than float32."""
    return device.type == "cpu" and CPU_INFO_PATH.exists() and "avx512_bf16" in CPU_INFO_PATH.read_text()
