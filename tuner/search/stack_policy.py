"""How many trials one worker trains as a stack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from graphtune.datasets.shards import Shards
from graphtune.models.config import TrainConfig
from graphtune.models.family import get_family
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.resources import CUDA_CONTEXT_BYTES, Node, TrialResources

MAX_STACK_SIZE = 512
GPU_MEMORY_FRACTION = 0.5  # for a stack that has a GPU to itself; the rest is for the other workers' trainings
# On a CPU, a stack saves time only while a step is dominated by Python's overhead.
MAX_CPU_STACK_BATCH_SIZE = 64
MAX_CPU_STACK_ROWS = 512  # batch size times trials
MIN_CPU_STACK_POINTS = 4


@dataclass(frozen=True)
class StackPolicy:
    family_name: str
    requested_size: int | None  # --stack-size
    gpu_count: int  # 0 if the trials train on CPUs
    gpu_memory_bytes: float  # of the smallest GPU
    resources: TrialResources
    slot_count: int
    has_time_budget: bool

    @classmethod
    def from_nodes(
        cls, family_name: str, nodes: Sequence[Node], resources: TrialResources, options: SearchOptions
    ) -> StackPolicy:
        gpu_nodes = [node for node in nodes if node.gpus and resources.gpus]
        slot_count = min(resources.count_slots(nodes), options.max_concurrent or resources.count_slots(nodes))
        gpu_count = min(sum(node.gpus * node.count for node in gpu_nodes), slot_count)
        memory_bytes = min((node.gpu_memory_bytes for node in gpu_nodes), default=0)
        has_time_budget = bool(options.time_budget)
        return cls(family_name, options.stack_size, gpu_count, memory_bytes, resources, slot_count, has_time_budget)

    def get_max_size(self, config: TrainConfig, shards: Shards, has_whole_gpu: bool = False) -> int:
        """Return the most trials like `config` that fit in a worker's part of a GPU, or in a whole one."""
        if config.stack_key is None:
            return 1
        if self.requested_size:
            return self.requested_size
        if not self.gpu_count:
            # A stack on a CPU takes several trials' time, which a time budget does not allow for.
            is_stackable = config.batch_size <= MAX_CPU_STACK_BATCH_SIZE and not self.has_time_budget
            return MAX_CPU_STACK_ROWS // config.batch_size if is_stackable else 1
        fraction = max(self.resources.gpus, GPU_MEMORY_FRACTION) if has_whole_gpu else self.resources.gpus
        family = get_family(getattr(config, "learner", self.family_name))
        size = (fraction * self.gpu_memory_bytes - CUDA_CONTEXT_BYTES) // family.estimate_memory_bytes(config, shards)
        return int(min(max(size, 1), MAX_STACK_SIZE))

    def get_search_size(self, max_size: int, point_count: int, repeat_count: int, has_whole_gpu: bool) -> int:
        """Divide a search among the GPUs or else the workers, and keep the repeats of a point in one stack."""
        if self.requested_size:
            return max_size
        stack_count = self.gpu_count if has_whole_gpu else self.slot_count
        points_per_stack = min(max_size // repeat_count, math.ceil(point_count / stack_count))
        if not self.gpu_count:  # two rounds of stacks, so that TPE's later proposals follow from results
            points_per_stack = min(points_per_stack, max(MIN_CPU_STACK_POINTS, point_count // (2 * stack_count)))
        if points_per_stack:
            return points_per_stack * repeat_count
        return max_size if self.gpu_count else repeat_count
