"""What a worker does with an assignment, and its messages to the driver. It imports neither Ray nor torch."""

import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from graphtune.datasets.shards import Shards
from graphtune.models.config import TrainConfig
from graphtune.models.epochs import EpochResult
from graphtune.models.family import Family

MAX_CHECKPOINT_TIME_FRACTION = 0.05


@dataclass(frozen=True)
class AssignedTrial:
    number: int
    config: TrainConfig
    seed: int
    logged_epoch: int  # the trial log has every result up to this epoch
    best_score: float  # of those results; larger is better


@dataclass(frozen=True)
class Assignment:
    trials: Sequence[AssignedTrial]
    initial_weights: bytes | None
    checkpoint_directory: Path  # on the driver's node
    timeout_seconds: float  # a first epoch is cut short at this time, so that a time budget always yields a model


@dataclass(frozen=True)
class Failure:
    cause: Literal["memory", "storage", "lost", "error"]
    message: str
    traceback: str


@dataclass(frozen=True)
class Report:
    node: str
    content: Mapping[int, EpochResult] | Failure | None  # None asks for an assignment
    gpu_id: str = ""  # unique in the cluster; empty without a GPU


class Checkpoints(Protocol):
    """The checkpoint directory of an assignment. Keys are trial numbers."""

    def save_weights(self, epoch: int, weights: Mapping[int, bytes]) -> None: ...

    def save_checkpoints(self, checkpoints: Mapping[int, bytes]) -> None: ...

    def load_checkpoint(self, trial_number: int) -> bytes | None: ...


class EpochReporter(Protocol):
    def __call__(self, results: Mapping[int, EpochResult], /) -> Collection[int]:
        """Log `results`, whose keys are trial numbers, and return the numbers of the trials that continue."""


def train_trials(
    assignment: Assignment,
    family: Family[Any],
    shards: Shards,
    device: str,
    checkpoints: Checkpoints,
    report_epochs: EpochReporter,
) -> None:
    """Train until `report_epochs` has ended every trial of `assignment`."""
    deadline = time.time() + assignment.timeout_seconds
    trials, metric = {trial.number: trial for trial in assignment.trials}, shards.metadata.metric
    trainers = {number: family.create_trainer(one.config, shards, device, one.seed) for number, one in trials.items()}
    for number, trainer in trainers.items():
        if trials[number].logged_epoch and (checkpoint := checkpoints.load_checkpoint(number)):
            trainer.restore_checkpoint(checkpoint)
        elif assignment.initial_weights:
            trainer.load_initial_weights(assignment.initial_weights)
    best_scores = {number: trial.best_score for number, trial in trials.items()}
    train_interval, next_checkpoint_time = _create_interval_trainer(trainers), 0.0
    while trainers:
        results = train_interval(deadline if max(best_scores.values()) == -math.inf else math.inf)
        if results := {number: one for number, one in results.items() if one.epoch > trials[number].logged_epoch}:
            # Weights are saved before the report and checkpoints after it. So the trial log never names
            # weights that are not saved, and no checkpoint is ahead of the log.
            improved = [number for number, result in results.items() if result.is_new_best(best_scores[number], metric)]
            best_scores |= {number: results[number].get_signed_score(metric) for number in improved}
            if improved:
                weights = {number: trainers[number].serialize_weights() for number in improved}
                checkpoints.save_weights(results[improved[0]].epoch, weights)
            for number in trainers.keys() - report_epochs(results):
                del trainers[number]
        if trainers and (start_time := time.monotonic()) >= next_checkpoint_time:
            checkpoints.save_checkpoints({number: trainer.create_checkpoint() for number, trainer in trainers.items()})
            next_checkpoint_time = start_time + (time.monotonic() - start_time) / MAX_CHECKPOINT_TIME_FRACTION


def _create_interval_trainer(trainers: Mapping[int, Any]) -> Callable[[float], dict[int, EpochResult]]:
    """Return a function of a deadline that trains those still in `trainers` up to their next validation."""
    if len(trainers) == 1:
        return lambda deadline: {
            number: trainer.train_until_validation(deadline) for number, trainer in trainers.items()
        }
    from graphtune.models.stack import TrainerGroup

    return TrainerGroup(trainers).train_until_validation
