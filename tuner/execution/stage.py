"""The description of a stage: a set of trials that share a trial log, a budget and a retention policy."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from graphtune.datasets.shards import Shards
from graphtune.models.config import TrainConfig
from graphtune.tuner.reporting.progress import ProgressFormat
from graphtune.tuner.search.budget import TimeBudget
from graphtune.tuner.search.trial_queue import TrialQueue
from graphtune.tuner.store.checkpoints import CheckpointStore
from graphtune.tuner.store.trial_log import Trial


@dataclass(frozen=True)
class TrialSpec:
    config: TrainConfig
    shards: Shards  # the worker receives them without the test rows
    seed: int
    initial_weights: bytes | None = None

    def can_stack_with(self, other: TrialSpec) -> bool:
        has_same_inputs = self.shards is other.shards and self.initial_weights == other.initial_weights
        return has_same_inputs and self.config.stack_key == other.config.stack_key


@dataclass(frozen=True, kw_only=True, eq=False)
class Stage:
    queue: TrialQueue
    create_spec: Callable[[Trial], TrialSpec]
    checkpoints: CheckpointStore
    get_retained_trials: Callable[[], Iterable[Trial]]  # the files of all other trials are deleted
    budget: TimeBudget
    progress_format: ProgressFormat
    announcement: tuple[str, str] | None = None  # a label and a text, printed first if anything is left to train
    get_stack_size: Callable[[TrainConfig, Shards], int] = lambda config, shards: 1
    is_one_per_gpu: bool = False  # whether its stacks are so large that a GPU takes one at a time
    on_update: Callable[[Sequence[Trial]], None] = lambda trials: None  # also called, with no trials, at the end

    @property
    def startable_count(self) -> int:
        """The number of trials that may start now. If the time left is too short for a new one, others only resume."""
        if self.budget.can_start_trial:
            return self.queue.pending_count
        return int(any(trial.curve for trial in self.queue.waiting[:1]))

    @property
    def is_finished(self) -> bool:
        is_idle = not self.queue.running and not self.startable_count
        return is_idle or self.budget.is_exhausted or self.queue.failure_limit_reached


# The stages that are active at one time. The next group starts when the first stage of this one has finished.
# The others only use workers that would be idle, and continue if the next group lists them too.
StageGroup = Sequence[Stage]
