"""The one training loop. It imports neither Ray nor RDKit."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from graphtune.models.config import TrainConfig
from graphtune.models.epochs import EpochResult
from graphtune.models.evaluation.metrics import get_metric_direction
from graphtune.models.nn.optimiser import Optimiser

PLATEAU_EPOCHS = 20
WARMUP_FRACTION = 0.05


class Learner[Batch](Protocol):
    """What a family gives the loop: a network bound to its training and validation data."""

    @property
    def network(self) -> nn.Module: ...

    @property
    def steps_per_epoch(self) -> int: ...

    def iterate_batches(self, rng: np.random.Generator) -> Iterator[Batch]:
        """Sample the batches of one epoch with `rng`, and put them on the network's device."""

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the `loss` to minimise, and any other terms to log."""

    def validate(self) -> dict[str, float]:
        """Return the validation scores, which include the metric that ranks the trials."""


@runtime_checkable
class InputScaling(Protocol):
    """A module whose weights are valid only with the input scaling that they were trained on."""

    def copy_input_scaling(self, state: Mapping[str, Tensor], prefix: str) -> None:
        """Take the scaling from a source network's `state`, in which this module's keys start with `prefix`."""


@dataclass
class TrainingState:
    """The field names are keys of stored checkpoints."""

    epoch: int = 0
    best: float = -math.inf  # validation score; larger is better
    best_epoch: int = 0
    decays: int = 0  # of the learning rate, under the `plateau` schedule
    decay_epoch: int = 0


@dataclass(frozen=True)
class TrainingInterval:
    """The training between two validations."""

    epoch: int  # the number of epochs trained at its end
    progress: float  # the fraction of all training that was done at its last step
    losses: dict[str, Any]  # the mean of each term: a float, or for a stack a list with one per trial
    start_time: float
    end_time: float


class Trainer:
    """Every random draw follows from `seed` and the epoch, so a restored trainer repeats exactly."""

    def __init__(self, learner: Learner[Any], config: TrainConfig, metric: str, seed: int) -> None:
        self.learner, self.config, self.metric, self.seed = learner, config, metric, seed
        self.network = learner.network
        self.optimiser = Optimiser.from_network(self.network, config)
        self.state = TrainingState()

    def train_until_validation(self, deadline: float = math.inf) -> EpochResult:
        """Train `validate_every` epochs, and validate. Batches after `deadline`, a `time.time()`, are skipped."""
        interval = self.run_interval(self.train_batch, self.seed, deadline)
        with torch.no_grad():
            return self.record_validation(interval, interval.losses, self.learner.validate())

    def train_batch(self, batch: Any, progress: float) -> dict[str, Tensor]:
        losses = self.learner.compute_losses(batch)
        losses["loss"].backward()
        self.optimiser.step(self.compute_learning_rate(progress))
        return losses

    def run_interval(
        self, train_batch: Callable[[Any, float], dict[str, Tensor]], seed: int, deadline: float
    ) -> TrainingInterval:
        """Call `train_batch` with each batch up to the next validation, and with the fraction of training done."""
        config, epoch, start_time = self.config, self.state.epoch, time.perf_counter()
        last_epoch = min(epoch + config.validate_every, config.epochs)
        losses: dict[str, list[Tensor]] = defaultdict(list)
        self.network.train()
        while epoch < last_epoch:
            rng = np.random.default_rng([seed, epoch])
            torch.manual_seed(rng.integers(2**63))
            for step, batch in enumerate(self.learner.iterate_batches(rng)):
                progress = (epoch + (step + 0.5) / self.learner.steps_per_epoch) / config.epochs
                for name, term in train_batch(batch, progress).items():
                    losses[name].append(term.detach())
                if time.time() > deadline:
                    last_epoch = epoch + 1
                    break
            epoch += 1
        self.network.eval()
        mean_losses = {name: torch.stack(terms).mean(0).tolist() for name, terms in losses.items()}
        return TrainingInterval(epoch, progress, mean_losses, start_time, time.perf_counter())

    def record_validation(
        self, interval: TrainingInterval, losses: dict[str, float], scores: dict[str, float]
    ) -> EpochResult:
        """Advance the schedule to the end of `interval`, and decide whether the trial ends there."""
        config, state, now = self.config, self.state, time.perf_counter()
        state.epoch, lr = interval.epoch, self.compute_learning_rate(interval.progress)
        if not (math.isfinite(losses["loss"]) and math.isfinite(scores[self.metric])):
            return EpochResult(state.epoch, now - interval.start_time, lr, {}, {}, "diverged")
        self._update_plateau_state(get_metric_direction(self.metric) * scores[self.metric])
        end_reason = None
        if state.epoch == config.epochs:
            end_reason = "last epoch"
        elif 0 < config.patience <= state.epoch - state.best_epoch:
            end_reason = "no gain"
        seconds, validation_seconds = now - interval.start_time, now - interval.end_time
        return EpochResult(state.epoch, seconds, lr, losses, scores, end_reason, validation_seconds)

    def compute_learning_rate(self, progress: float) -> float:
        if self.config.schedule == "cosine":
            return self.config.lr * min(progress / WARMUP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
        return self.config.lr * 0.1**self.state.decays

    def load_initial_weights(self, weights: bytes) -> None:
        copy_weights(self.network, safetensors.torch.load(weights))

    def serialize_weights(self) -> bytes:
        return serialize_network(self.network)

    def create_checkpoint(self) -> bytes:
        tensors = {f"network/{name}": tensor for name, tensor in _copy_state_dict(self.network).items()}
        for index, state in self.optimiser.state.items():
            tensors |= {f"{index}/{name}": tensor.cpu() for name, tensor in state.items()}
        tensors["progress/json"] = torch.tensor(list(json.dumps(asdict(self.state)).encode()), dtype=torch.uint8)
        return safetensors.torch.save(tensors)

    def restore_checkpoint(self, checkpoint: bytes) -> None:
        sections: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in safetensors.torch.load(checkpoint).items():
            section, name = key.split("/", 1)
            sections[section][name] = tensor
        self.state = TrainingState(**json.loads(bytes(sections.pop("progress")["json"].tolist())))
        self.network.load_state_dict(sections.pop("network"))
        self.optimiser.restore_state({int(index): state for index, state in sections.items()})

    def _update_plateau_state(self, score: float) -> None:
        state = self.state
        if score > state.best:
            state.best, state.best_epoch = score, state.epoch
        epochs_without_gain = state.epoch - max(state.best_epoch, state.decay_epoch)
        if self.config.schedule == "plateau" and epochs_without_gain > PLATEAU_EPOCHS:
            state.decays, state.decay_epoch = state.decays + 1, state.epoch


def copy_weights(network: nn.Module, source_state: Mapping[str, Tensor]) -> None:
    """Copy the descriptor scaling in `source_state`, and each parameter whose shape matches. The others stay new."""
    for name, parameter in network.named_parameters():
        if name in source_state and source_state[name].shape == parameter.shape:
            parameter.data.copy_(source_state[name])
    for name, module in network.named_modules():
        if isinstance(module, InputScaling):
            module.copy_input_scaling(source_state, f"{name}." if name else "")


def serialize_network(network: nn.Module) -> bytes:
    return safetensors.torch.save(_copy_state_dict(network))


def _copy_state_dict(network: nn.Module) -> dict[str, Tensor]:
    """Copy each tensor, since safetensors refuses those of a layer that `network` holds under two names."""
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in network.state_dict().items()}
