"""The parts of `make gpu-check` that need no GPU."""

import subprocess
import sys

import pytest
import torch

from benchmarks import gpu_check, stacks
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.cgib.learner import CgibLearner
from graphtune.models.stack import TrainerStack
from tests.samples import make_pairs, write_csv
from tests.tuner.processes import PROJECT_ROOT

CONFIGS = [
    CgibConfig(variant=variant, lr=lr, dim=4, layers=1, head_dim=4, shared=False, gate_every=2, batch_size=32)
    for variant in ("cgib", "cgib_cont")
    for lr in (1e-3, 1e-2)
]


def test_it_imports_none_of_the_libraries_that_a_gpu_machine_may_lack():
    absent = ("ray", "rdkit", "optuna", "lightgbm", "python_calamine", "pooch", "platformdirs", "rich")
    program = f"import sys; sys.modules.update(dict.fromkeys({absent})); import benchmarks.gpu_check, benchmarks.dense"
    subprocess.run([sys.executable, "-c", program], cwd=PROJECT_ROOT, check=True)


def test_it_passes_float32_and_catches_a_device_that_computes_wrongly(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "COMPARED_ROWS", 16)
    config, pairs = CgibConfig(dim=8, shared=False), make_pairs(write_csv(tmp_path / "t.csv"))
    assert max(gpu_check.compute_relative_errors(config, pairs, "cpu")) < gpu_check.TOLERANCE
    monkeypatch.setattr(CgibLearner, "to", lambda network, device: network.apply(halve_weights))
    assert min(gpu_check.compute_relative_errors(config, pairs, "cpu")) > gpu_check.TOLERANCE


def halve_weights(layer):
    if isinstance(layer, torch.nn.Linear):
        layer.weight.data /= 2


def test_a_stack_that_runs_out_of_memory_is_halved_and_its_rate_covers_all_trials(tmp_path, monkeypatch):
    train_batch = TrainerStack.train_batch

    def train_at_most_two(stack, batch, progress):
        if len(stack.trainers) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return train_batch(stack, batch, progress)

    monkeypatch.setattr(TrainerStack, "train_batch", train_at_most_two)
    monkeypatch.setattr("benchmarks.networks.measure_call_rate", lambda run_step, seconds: run_step() or 10)
    pairs = make_pairs(write_csv(tmp_path / "t.csv"))
    configs = [config.model_copy(update={"batch_size": len(pairs)}) for config in CONFIGS]
    stack_size, rate, _ = gpu_check.measure_stack(configs, pairs, "cpu")
    assert (stack_size, rate) == (2, pytest.approx(2 * 10 * len(pairs.select_split("train"))))


def test_a_stack_of_four_needs_fewer_operations_than_two_single_trials(tmp_path):
    single_count, stack_count = stacks.compare_operation_counts(CONFIGS, make_pairs(write_csv(tmp_path / "t.csv")))
    assert single_count < stack_count < 2 * single_count
