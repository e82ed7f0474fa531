"""Trains several trials as one network, whose parameters have a leading dimension for the trial (docs/stacks.md)."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from graphtune.models.epochs import EpochResult
from graphtune.models.loop import Learner, Trainer
from graphtune.models.nn.optimiser import Optimiser
from graphtune.models.nn.stacking import set_stack_size

LossSettings = Mapping[str, float | Tensor]  # a tensor where the trials of a stack differ


class StackableLearner(Learner[Any], Protocol):
    def compute_losses(self, batch: Any, settings: LossSettings | None = None) -> dict[str, Tensor]:
        """`settings` replace the `loss_settings` of the network's config."""

    def compute_validation_outputs(self) -> Tensor: ...

    def score_validation_outputs(self, outputs: Tensor) -> list[dict[str, float]]:
        """`outputs` has a leading dimension for the trial."""


class TrainerStack:
    """Trains `trainers` in lockstep, on the batches and the noise of the one with the lowest seed.

    Their configs must have the same `stack_key`. Their tensors become views of the stacked ones, so each
    trainer still serialises its own weights and checkpoint, and can continue alone or in another stack.
    """

    def __init__(self, trainers: Sequence[Trainer]) -> None:
        self.trainers = trainers
        # A trial may lack a layer that its variant does not use. That layer's slice gets no gradient.
        self.template = max(trainers, key=lambda trainer: len(trainer.optimiser.parameters))
        self.learner = cast(StackableLearner, self.template.learner)
        self.module = _Call(self.template.network)
        parameters = _stack_tensors([dict(trainer.network.named_parameters()) for trainer in trainers])
        names = [name for name, _ in self.template.network.named_parameters()]
        ordered = [parameters[name].requires_grad_() for name in names]
        self.optimiser = Optimiser(ordered, self.template.optimiser.muon_indices, self.template.config)
        self._indices = [_map_parameter_indices(trainer.network, names) for trainer in trainers]
        self._stack_optimiser_state()
        statistics = _stack_tensors([_get_running_statistics(trainer.network) for trainer in trainers])
        self.tensors = {f"network.{name}": tensor for name, tensor in (parameters | statistics).items()}
        self.shared_settings, self.settings = _split_settings(trainers, ordered[0])

    def train_until_validation(self, deadline: float = math.inf) -> list[EpochResult]:
        seed = min(trainer.seed for trainer in self.trainers)
        with set_stack_size(len(self.trainers)):
            interval = self.template.run_interval(self.train_batch, seed, deadline)
        with torch.no_grad():
            outputs = self._map_trials(lambda settings: self.learner.compute_validation_outputs())
            scores = self.learner.score_validation_outputs(outputs)
        self._share_optimiser_state()
        return [
            trainer.record_validation(interval, {name: means[i] for name, means in interval.losses.items()}, scores[i])
            for i, trainer in enumerate(self.trainers)
        ]

    def train_batch(self, batch: Any, progress: float) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = self._map_trials(lambda settings: self.learner.compute_losses(batch, settings))
        losses["loss"].sum().backward()
        rates = [trainer.compute_learning_rate(progress) for trainer in self.trainers]
        self.optimiser.step(_upload_values(rates, self.optimiser.parameters[0]))
        return losses

    def _map_trials(self, function: Callable[[LossSettings], Any]) -> Any:
        """Call `function` once, with the template's network standing for every trial's."""

        def call_trial(tensors: dict[str, Tensor], settings: dict[str, Tensor]) -> Any:
            return functional_call(self.module, tensors, (function, self.shared_settings | settings), tie_weights=False)

        with set_stack_size(len(self.trainers)):
            return vmap(call_trial, randomness="same")(self.tensors, self.settings)

    def _stack_optimiser_state(self) -> None:
        for index in range(len(self.optimiser.parameters)):
            states = [
                trainer.optimiser.state.get(indices.get(index, -1), {})
                for trainer, indices in zip(self.trainers, self._indices, strict=True)
            ]
            if complete_state := max(states, key=len):
                counters = {name: tensor.clone() for name, tensor in complete_state.items() if tensor.dim() == 0}
                moments = [{name: one for name, one in state.items() if name not in counters} for state in states]
                self.optimiser.state[index] = counters | _stack_tensors(moments)

    def _share_optimiser_state(self) -> None:
        for trial, (trainer, indices) in enumerate(zip(self.trainers, self._indices, strict=True)):
            trainer.optimiser.state = {
                indices[index]: {name: tensor[trial] if tensor.dim() else tensor for name, tensor in state.items()}
                for index, state in self.optimiser.state.items()
                if index in indices
            }


class TrainerGroup:
    """The trainers of one assignment, by trial number. Those at the same epoch train as a stack."""

    def __init__(self, trainers: Mapping[int, Trainer]) -> None:
        self.trainers = trainers  # the caller removes the trials that end
        self._stack: TrainerStack | None = None

    def train_until_validation(self, deadline: float = math.inf) -> dict[int, EpochResult]:
        """Trials that resumed from an earlier checkpoint than the others train first, until they have caught up."""
        epoch = min(trainer.state.epoch for trainer in self.trainers.values())
        members = {number: trainer for number, trainer in self.trainers.items() if trainer.state.epoch == epoch}
        if len(members) == 1:
            self._stack = None
            return {number: trainer.train_until_validation(deadline) for number, trainer in members.items()}
        if self._stack is None or self._stack.trainers != list(members.values()):
            self._stack = TrainerStack(list(members.values()))
        return dict(zip(members, self._stack.train_until_validation(deadline), strict=True))


class _Call(nn.Module):
    """`functional_call` runs only a module's `forward`. This one runs any function that uses `network`."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, function: Callable[[LossSettings], Any], settings: LossSettings) -> Any:
        return function(settings)


@torch.no_grad()
def _stack_tensors(trials: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Stack the tensors of each name, with zeros for a trial that lacks it, and make each a view of its slice."""
    stacked = {}
    for name, example in max(trials, key=len).items():
        zeros = torch.zeros_like(example)
        stacked[name] = torch.stack([tensors.get(name, zeros) for tensors in trials])
        for tensors, view in zip(trials, stacked[name].detach(), strict=True):
            if name in tensors:
                tensors[name].data = view
    return stacked


def _map_parameter_indices(network: nn.Module, stack_names: Sequence[str]) -> dict[int, int]:
    """Return the index of each parameter of `network`, by the index of its name in `stack_names`."""
    return {stack_names.index(name): index for index, (name, _) in enumerate(network.named_parameters())}


def _get_running_statistics(network: nn.Module) -> dict[str, Tensor]:
    """Return the buffers that training changes. All others are equal across a stack."""
    norms = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.BatchNorm1d)]
    return {name: buffer for prefix, layer in norms for name, buffer in layer.named_buffers(prefix)}


def _split_settings(trainers: Sequence[Trainer], like: Tensor) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the loss settings that all `trainers` share, and as tensors those in which they differ."""
    settings = [trainer.config.loss_settings for trainer in trainers]
    columns = {name: [values[name] for values in settings] for name in settings[0]}
    varying = {name: _upload_values(column, like) for name, column in columns.items() if len(set(column)) > 1}
    return settings[0], varying


def _upload_values(values: Sequence[float], like: Tensor) -> Tensor:
    return torch.tensor(values, dtype=like.dtype).to(like.device, non_blocking=True)
