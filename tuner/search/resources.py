"""The resources of a trial, and the number of trials that fit on the nodes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphtune.errors import InputError

DEFAULT_GPU_MEMORY_BYTES = 16e9  # assumed where a GPU's memory is unknown
GPU_MEMORY_GIGABYTES = {
    "A10G": 24,
    "L4": 24,
    "L40S": 48,
    "A100": 40,
    "A100-80G": 80,
    "H100": 80,
    "H200": 141,
    "B200": 180,
}
CUDA_CONTEXT_BYTES = 1e9
RAY_RESOLUTION = 10_000  # Ray's fractional resources are multiples of 1 / RAY_RESOLUTION


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    count: int = 1  # how many such nodes there are, or the autoscaler may start
    gpu_memory_bytes: float = DEFAULT_GPU_MEMORY_BYTES

    @classmethod
    def from_resources(cls, resources: Mapping[str, float], count: int = 1) -> Node:
        """Build a node from Ray's `resources`, whose `accelerator_type` key names the GPU model."""
        sizes = (size * 1e9 for name, size in GPU_MEMORY_GIGABYTES.items() if f"accelerator_type:{name}" in resources)
        # Ray adds A100 to a node that is declared as A100-80G.
        gpu_memory_bytes = max(sizes, default=DEFAULT_GPU_MEMORY_BYTES)
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), count, gpu_memory_bytes)


@dataclass(frozen=True)
class TrialResources:
    cpus: int
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")

    def count_slots(self, nodes: Sequence[Node]) -> int:
        trials_per_gpu = math.floor(1 / self.gpus + 1e-9) if self.gpus else 0
        return sum(
            node.count * min(node.cpus // self.cpus, node.gpus * trials_per_gpu if self.gpus else node.cpus)
            for node in nodes
        )

    def scale_up(self, doublings: int, nodes: Sequence[Node]) -> TrialResources:
        """Double the GPU fraction, or else the CPUs, `doublings` times, so that fewer trials share the memory."""
        if self.gpus:
            return TrialResources(self.cpus, min(1.0, self.gpus * 2**doublings))
        return TrialResources(
            max(self.cpus, min(self.cpus * 2**doublings, max((node.cpus for node in nodes), default=0))), 0
        )


def choose_trial_resources(
    nodes: Sequence[Node], memory_bytes: float, cpus: int | None, gpus: float | None
) -> TrialResources:
    """Use `cpus` and `gpus` if set. Default to one core, and as many trials per GPU as memory and cores allow."""
    if gpus is None and (gpu_nodes := [node for node in nodes if node.gpus]):
        memory_limit = min(node.gpu_memory_bytes for node in gpu_nodes) // (memory_bytes + CUDA_CONTEXT_BYTES)
        core_limit = max(math.ceil(node.cpus // (cpus or 1) / node.gpus) for node in gpu_nodes)
        gpus = RAY_RESOLUTION // max(min(memory_limit, core_limit), 1) / RAY_RESOLUTION
    resources = TrialResources(cpus or 1, gpus or 0)
    if not resources.count_slots(nodes):
        node_sizes = "; ".join(dict.fromkeys(f"{node.cpus} CPU and {node.gpus} GPU" for node in nodes))
        raise InputError(
            f"a trial asks for {resources}, but no node has that much. The nodes have {node_sizes or 'nothing'}"
        )
    return resources
