"""`python -m benchmarks.stacks`: tensor operations per trial and step in a stack of the whole grid, and alone."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.networks import create_trainer_step, create_trainers, load_default_setup
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.device import configure_worker_process
from graphtune.models.loop import Trainer
from graphtune.models.stack import TrainerStack

CASES = [("ddi", "chchminer"), ("solvation", "combisolv")]
BATCH_SIZE = 8


class OperationCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        return function(*args, **(kwargs or {}))


def count_step_operations(trainer: Trainer | TrainerStack, cycle_length: int) -> float:
    """Return the mean operations per step, collation included, over `cycle_length` steps after a warm-up step."""
    step, counter = create_trainer_step(trainer), OperationCounter()
    step.run()  # creates the optimiser state
    with counter:
        for _ in range(cycle_length):
            step.run()
    return counter.count / cycle_length


def compare_operation_counts(configs: Sequence[CgibConfig], pairs: Pairs) -> tuple[float, float]:
    """Return the operations per step of `configs[0]` alone, and of a stack of all `configs`."""
    cycle_length = configs[0].gate_every
    single_count = count_step_operations(create_trainers(configs[:1], pairs, "cpu")[0], cycle_length)
    return single_count, count_step_operations(TrainerStack(create_trainers(configs, pairs, "cpu")), cycle_length)


def generate_table() -> Iterator[str]:
    configure_worker_process(1)
    yield "| Dataset | Trials | Operations per step, one trial | Stack | Stack, per trial | Ratio |"
    yield "|---" * 6 + "|"
    for space_name, dataset in CASES:
        space, shards = load_default_setup(space_name, dataset, "quick")
        configs = [space.build_config(params | {"batch_size": BATCH_SIZE}) for params in space.grid_params]
        single_count, stack_count = compare_operation_counts(configs, Pairs.from_shards(shards))
        per_trial = stack_count / len(configs)
        counts = f"{single_count:,.0f} | {stack_count:,.0f} | {per_trial:.1f}"
        yield f"| {dataset} | {len(configs)} | {counts} | {single_count / per_trial:.0f} |"


if __name__ == "__main__":
    for line in generate_table():
        print(line, flush=True)
