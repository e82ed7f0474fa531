"""Training and prediction at the paper's sizes, on one core or one GPU: graphtune beside the dense baseline."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.shards import Shards
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.cgib.learner import CgibLearner
from graphtune.models.device import configure_worker_process, get_inference_device
from graphtune.models.loop import Trainer
from graphtune.models.nn.stacking import set_stack_size
from graphtune.models.pairs.learners.network import NetworkLearner
from graphtune.models.stack import TrainerStack

if TYPE_CHECKING:
    from graphtune.tuner.parameter_space import ParameterSpace

MEASUREMENT_SECONDS = 8  # or one call, if that takes longer


@dataclass(frozen=True)
class TrainingStep:
    run: Callable[[], object]  # collation, the forward pass, the backward pass and the optimiser
    pair_count: float  # summed over all trials


def load_paper_setup(space_name: str, dataset: str) -> tuple[CgibConfig, Pairs]:
    space, shards = load_default_setup(space_name, dataset, "paper")
    return space.build_config({"variant": "cgib"}), Pairs.from_shards(shards)


def load_default_setup(
    space_name: str, dataset: str, preset: str, no_pretrained: bool = True
) -> tuple["ParameterSpace", Shards]:
    # Imported here, since `gpu_check` runs without RDKit.
    from graphtune.tuner.search.options import SearchOptions
    from graphtune.tuner.search.plan import SearchInputs

    inputs = SearchInputs.from_options(
        SearchOptions(space_name, dataset=dataset, preset=preset, no_pretrained=no_pretrained, out="no-such-run")
    )
    return inputs.resolve_manifest().parameter_space, inputs.shards


def create_trainers(configs: Sequence[CgibConfig], pairs: Pairs, device: str) -> list[Trainer]:
    metric = "auroc" if pairs.spec.task == "binary" else "rmse"
    return [CgibLearner.create_trainer(config, pairs, metric, device, seed=0) for config in configs]


def create_trainer_step(trainer: Trainer | TrainerStack) -> TrainingStep:
    trainers = trainer.trainers if isinstance(trainer, TrainerStack) else [trainer]
    learner, rng = cast(NetworkLearner, trainer.learner), np.random.default_rng(0)
    learner.network.train()
    batches = repeat_epochs(lambda: learner.iterate_batches(rng))

    def run_step() -> None:
        with set_stack_size(len(trainers)):
            trainer.train_batch(next(batches), progress=0.5)

    return TrainingStep(run_step, len(trainers) * learner.epoch_rows / learner.steps_per_epoch)


def create_dense_step(config: CgibConfig, pairs: Pairs, device: str) -> TrainingStep:
    from benchmarks.dense import DenseCgib

    train, rng = pairs.select_split("train"), np.random.default_rng(0)
    network = DenseCgib(config, train).to(device)
    batch_size = min(config.batch_size, pairs.spec.epoch_rows or len(train))
    optimiser = torch.optim.Adam(network.parameters(), config.lr)

    def run_step() -> None:
        optimiser.zero_grad()
        network.compute_loss(rng.choice(len(train), batch_size, replace=False)).backward()
        optimiser.step()

    return TrainingStep(run_step, batch_size)


def measure_step_rate(step: TrainingStep, seconds: float = MEASUREMENT_SECONDS) -> float:
    """Return pairs per second."""
    return step.pair_count * measure_call_rate(step.run, seconds)


def measure_training_rate(program: str, space_name: str, dataset: str) -> float:
    """Return pairs per second under the `paper` preset. `program` is "graphtune" or "dense"."""
    config, pairs = load_paper_setup(space_name, dataset)
    if program == "graphtune":
        configure_worker_process(1)
        [trainer] = create_trainers([config], pairs, get_inference_device())
        return measure_step_rate(create_trainer_step(trainer))
    torch.set_num_threads(1)
    return measure_step_rate(create_dense_step(config, pairs, get_inference_device()))


def time_epoch(space_name: str, dataset: str) -> float:
    """Return the seconds of one epoch and its validation."""
    config, pairs = load_paper_setup(space_name, dataset)
    configure_worker_process(1)
    [trainer] = create_trainers([config], pairs, get_inference_device())
    return 1 / measure_call_rate(trainer.train_until_validation)


@torch.no_grad()
def measure_prediction_rate(program: str, space_name: str, dataset: str) -> float:
    """Return pairs per second from featurised molecules: all of `dataset` for graphtune, one batch for the baseline."""
    config, pairs = load_paper_setup(space_name, dataset)
    device, rng = get_inference_device(), np.random.default_rng(0)
    torch.set_num_threads(1)
    if program == "graphtune":
        network = CgibLearner(config, pairs.spec).to(device).eval()
        return len(pairs) * measure_call_rate(lambda: network.predict_outputs(pairs))
    from benchmarks.dense import DenseCgib

    network = DenseCgib(config, pairs).to(device).eval()
    return config.batch_size * measure_call_rate(
        lambda: network(*network.collate_rows(rng.choice(len(pairs), config.batch_size)))
    )


def measure_matmul_gflops() -> float:
    """Return the GFLOP/s of one core, for comparing figures from different machines."""
    torch.set_num_threads(1)
    matrix = torch.randn(2048, 2048)
    return 2 * 2048**3 / 1e9 * measure_call_rate(lambda: matrix @ matrix)


def repeat_epochs(iterate_epoch: Callable[[], Iterable]) -> Iterator:
    while True:
        yield from iterate_epoch()


def measure_call_rate(function: Callable[[], object], seconds: float = MEASUREMENT_SECONDS) -> float:
    """Call `function` for `seconds`, and return calls per second. The first third of the calls is a warm-up."""
    times = [_read_clock()]
    while times[-1] - times[0] < seconds:
        function()
        times.append(_read_clock())
    times = times[len(times) // 3 :]
    return (len(times) - 1) / (times[-1] - times[0])


def _read_clock() -> float:
    if not torch.cuda.is_available():
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()
