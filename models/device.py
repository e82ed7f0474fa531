"""The device that a process works on, and settings that make training faster."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import torch

from graphtune.errors import RunError, is_out_of_memory
from graphtune.models.config import TrainConfig
from graphtune.models.nn.optimiser import Optimiser

GPU_DRIVER_PATHS = (Path("/dev/nvidiactl"), Path("/dev/kfd"))
_GPU_ALLOWED = ContextVar("gpu_allowed", default=True)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def configure_worker_process(threads: int) -> None:
    """Set up this process, which graphtune owns, and the calling thread."""
    torch.set_num_threads(threads)
    # Optimiser moments of rarely used rows decay into denormal numbers, which are very slow.
    torch.set_flush_denormal(True)
    torch.backends.cuda.matmul.allow_tf32 = True
    if platform.libc_ver()[0] == "glibc":
        # Keep freed tensors' pages; otherwise every step faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def use_single_thread() -> Iterator[None]:
    """For small operations in the caller's process. Threads meet after each, which is slow if a core is busy."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def get_inference_device() -> str:
    """For scoring and predicting."""
    return "cuda" if _GPU_ALLOWED.get() and torch.cuda.is_available() else "cpu"


@contextmanager
def set_gpu_allowed(allowed: bool) -> Iterator[None]:
    """Set whether `get_inference_device` may be a GPU in this block, which also runs under `disable_triton_kernels`."""
    token = _GPU_ALLOWED.set(allowed)
    try:
        with disable_triton_kernels():
            yield
    finally:
        _GPU_ALLOWED.reset(token)


@contextmanager
def disable_triton_kernels() -> Iterator[None]:
    """Use torch's precompiled CUDA kernels in this block or decorated function.

    torch dispatches an outer-product `bmm` to Triton, which needs a C compiler and `Python.h` at run time.
    `TORCH_DISABLE_NATIVE_JIT` is read only when torch is imported, which a host program may have done already.
    """
    # `make gpu-check` uses a GPU machine's own torch, which may predate both this module and that dispatch.
    python_native = getattr(torch.backends, "python_native", None)
    with python_native.triton.disabled() if python_native else nullcontext():
        yield


@contextmanager
def run_inference() -> Iterator[None]:
    """Compute without gradients, and on a GPU without a compiler, in this block or decorated function."""
    with torch.no_grad(), disable_triton_kernels() if torch.cuda.is_initialized() else nullcontext():
        yield


@cache
def run_training_step(device: str) -> None:
    """Run a forward pass, a backward pass and an optimiser step on `device`, once per process."""
    layer = torch.nn.Linear(8, 8, device=device)
    atom_states = layer(torch.ones(2, 3, 8, device=device))
    # As in CGIB's readout, the gradient of this product is an outer product.
    attention_logits = torch.bmm(atom_states, atom_states.mean(1).unsqueeze(2))
    attention_logits.square().mean().backward()
    Optimiser.from_network(layer, TrainConfig()).step(lr=1e-3)
    layer.weight.sum().item()  # CUDA reports a kernel's error at the next synchronisation


def verify_gpu_device() -> str:
    """The device of a trial that was given a GPU. Ray also counts a card that this torch cannot use."""
    if not (torch.cuda.is_available() or any(driver.exists() for driver in GPU_DRIVER_PATHS)):
        return "cpu"  # Ray was told of a GPU that does not exist, as in a simulated cluster
    try:
        run_training_step("cuda")
    except Exception as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).partition("\n")[0]
        raise RunError(
            f"torch {torch.__version__} cannot train on the GPU ({cause}). "
            "Update the driver, install a torch that was built for it, or add --gpus-per-trial 0"
        ) from error
    return "cuda"
