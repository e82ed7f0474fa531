"""`make gpu-check`: CUDA's error against the CPU, and the rates of one trial, packed processes and a stack.

It needs neither Ray nor RDKit. `make gpu-shards` writes its ChChMiner inputs on a machine that has them.
"""

import gc
import multiprocessing
import os
import random
import sys
import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from multiprocessing.pool import Pool
from pathlib import Path
from threading import Barrier

import numpy as np
import torch

from benchmarks.networks import (
    TrainingStep,
    create_dense_step,
    create_trainer_step,
    create_trainers,
    load_default_setup,
    measure_step_rate,
)
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.shards import Shards
from graphtune.errors import is_out_of_memory
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.cgib.learner import CgibLearner
from graphtune.models.device import configure_worker_process, disable_triton_kernels
from graphtune.models.loop import Trainer
from graphtune.models.pairs.learners.network import TrainingBatch
from graphtune.models.stack import TrainerStack

INPUT_DIRECTORY = Path(".gpu-check")
PRESETS = ("quick", "paper")
COMPARED_ROWS = 128
TOLERANCE = 1e-3
MAX_CONCURRENT_TRIALS = 8
MEASUREMENT_SECONDS = 2.0
BARRIER_TIMEOUT_SECONDS = 120


def prepare_inputs() -> None:
    for preset in PRESETS:
        space, shards = load_default_setup("ddi", "chchminer", preset)
        write_inputs(INPUT_DIRECTORY, preset, [space.build_config(params) for params in space.grid_params], shards)


def write_inputs(directory: Path, preset: str, configs: Sequence[CgibConfig], shards: Shards) -> None:
    shards.write_directory(directory / "shards")
    (directory / f"{preset}.jsonl").write_text("\n".join(config.model_dump_json() for config in configs))


def load_inputs(directory: Path, preset: str) -> tuple[list[CgibConfig], Pairs]:
    """Return the config of each grid point of `preset`, and the data."""
    lines = (directory / f"{preset}.jsonl").read_text().splitlines()
    pairs = Pairs.from_shards(Shards.from_directory(directory / "shards"))
    return [CgibConfig.model_validate_json(line) for line in lines], pairs


def compute_relative_errors(config: CgibConfig, pairs: Pairs, device: str) -> tuple[float, float]:
    """Return the relative errors of the outputs and of the gradients on `device`, against the CPU in float64."""
    torch.manual_seed(0)
    network, rows = CgibLearner(config, pairs.spec).eval(), pairs.select_rows(np.arange(COMPARED_ROWS))
    network.fit_scales(pairs)
    network.gated_sides = range(0)  # the gate's noise differs between devices
    expected = _compute_outputs_and_gradients(deepcopy(network).double(), rows)
    actual = _compute_outputs_and_gradients(network.to(device), rows)
    output_error, gradient_error = (
        float(np.linalg.norm(values - reference) / np.linalg.norm(reference))
        for values, reference in zip(actual, expected, strict=True)
    )
    return output_error, gradient_error


def _compute_outputs_and_gradients(network: CgibLearner, pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    inputs = network.collate_batch(network.prepare_inputs(pairs.graphs), pairs)
    batch = TrainingBatch(inputs, network.collate_targets(pairs), step=0)
    network.compute_losses(batch, network.config.loss_settings)["loss"].backward()
    gradients = [weight.grad.flatten().cpu() for weight in network.parameters() if weight.grad is not None]
    return network.predict_outputs(pairs), torch.cat(gradients).numpy()


def generate_rate_table(directory: Path, device: str, pool: Pool, process_count: int) -> Iterator[str]:
    """Yield each row as soon as it is measured. `pool` has `process_count` processes, and is closed here."""
    yield "| Preset | Mode | Trials | Pairs/s over all trials | Ratio to one trial | Peak GB of tensors |"
    yield "|---" * 6 + "|"
    single_rates = {}

    def format_row(preset: str, mode: str, trial_count: int, rate: float, gigabytes: float) -> str:
        ratio = rate / single_rates[preset]
        return f"| {preset} | {mode} | {trial_count} | {rate:,.0f} | {ratio:.2f} | {gigabytes:.2f} |"

    with multiprocessing.get_context("spawn").Manager() as manager:
        for preset in PRESETS:
            arguments = directory, preset, device, MEASUREMENT_SECONDS
            single_rates[preset], gigabytes = measure_single_trial(*arguments)
            yield format_row(preset, "one trial", 1, single_rates[preset], gigabytes)
            barrier = manager.Barrier(process_count, timeout=BARRIER_TIMEOUT_SECONDS)
            results = pool.starmap(measure_single_trial, [(*arguments, barrier)] * process_count, chunksize=1)
            yield format_row(preset, "packed processes", process_count, *np.sum(results, axis=0))
    pool.close()
    pool.join()  # frees the processes' device memory for the stacks
    for preset in PRESETS:
        yield format_row(preset, "stack", *measure_stack(*load_inputs(directory, preset), device))
    configs, pairs = load_inputs(directory, "paper")
    _reset_peak_memory()
    yield format_row("paper", "dense baseline", 1, *_measure_step(create_dense_step(configs[0], pairs, device)))


@disable_triton_kernels()
def measure_single_trial(
    directory: Path, preset: str, device: str, seconds: float, barrier: Barrier | None = None
) -> tuple[float, float]:
    """Return the pairs per second and the peak GB. Timing starts when all processes have reached `barrier`."""
    configs, pairs = load_inputs(directory, preset)
    configure_worker_process(1)
    _reset_peak_memory()
    [trainer] = create_trainers(configs[:1], pairs, device)
    trainer.train_until_validation(deadline=0)  # one batch and a validation, which load the kernels
    if barrier:
        barrier.wait()
    return measure_step_rate(create_trainer_step(trainer), seconds), _get_peak_gigabytes()


def measure_stack(configs: Sequence[CgibConfig], pairs: Pairs, device: str) -> tuple[int, float, float]:
    """Return the stack size, the pairs per second and the peak GB. Running out of memory halves the size."""
    trainers = create_trainers(configs, pairs, device)
    random.Random(0).shuffle(trainers)  # so that each half has both variants
    while True:
        _reset_peak_memory()
        try:
            return len(trainers), *_measure_trainer_stack(trainers)
        except RuntimeError as error:
            if len(trainers) == 1 or not is_out_of_memory(error):
                raise
        del trainers[len(trainers) // 2 :]


def _measure_trainer_stack(trainers: Sequence[Trainer]) -> tuple[float, float]:
    stack = TrainerStack(trainers)
    stack.train_until_validation(deadline=0)  # so that the peak memory includes a validation
    return _measure_step(create_trainer_step(stack))


def _measure_step(step: TrainingStep) -> tuple[float, float]:
    return measure_step_rate(step, MEASUREMENT_SECONDS), _get_peak_gigabytes()


def _reset_peak_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def _get_peak_gigabytes() -> float:
    return torch.cuda.max_memory_allocated() / 1e9 if torch.cuda.is_initialized() else float("nan")


@disable_triton_kernels()
def run_checks(directory: Path, device: str, process_count: int) -> None:
    # The pool's processes import torch while the errors are computed.
    with multiprocessing.get_context("spawn").Pool(process_count) as pool:
        for preset in PRESETS:
            configs, pairs = load_inputs(directory, preset)
            errors = compute_relative_errors(configs[0], pairs, device)
            print(f"{preset}: relative error {errors[0]:.1e} of outputs, {errors[1]:.1e} of gradients", flush=True)
            if not all(error < TOLERANCE for error in errors):
                sys.exit(f"the relative error of {device} against the CPU exceeds {TOLERANCE}")
        print()
        for line in generate_rate_table(directory, device, pool, process_count):
            print(line, flush=True)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device")
    if not all((INPUT_DIRECTORY / f"{preset}.jsonl").exists() for preset in PRESETS):
        sys.exit(f"{INPUT_DIRECTORY} is missing or incomplete. Run `make gpu-shards`")
    start_time = time.perf_counter()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n", flush=True)
    run_checks(INPUT_DIRECTORY, "cuda", min(len(os.sched_getaffinity(0)), MAX_CONCURRENT_TRIALS))
    print(f"\nFinished in {time.perf_counter() - start_time:.0f} s")


if __name__ == "__main__":
    if sys.argv[1:] == ["prepare"]:
        prepare_inputs()
    else:
        main()
