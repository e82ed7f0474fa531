"""The stages of the search itself: the sampled trials, and those that follow from their result."""

from collections.abc import Iterator, Sequence

from graphtune.search_spaces.schema import Params
from graphtune.tuner.execution.stage import Stage, TrialSpec
from graphtune.tuner.formatting import format_params
from graphtune.tuner.reporting.progress import ProgressFormat, ProgressReporter
from graphtune.tuner.reporting.tensorboard_log import TensorBoardLog
from graphtune.tuner.search.budget import TimeBudget
from graphtune.tuner.search.follow_ups import list_all_outward_params, list_control_params, list_outward_params
from graphtune.tuner.search.plan import SearchPlan
from graphtune.tuner.search.pruner import Pruner
from graphtune.tuner.search.sampler import Sampler
from graphtune.tuner.search.trial_queue import PROMOTED_REASON, TrialQueue
from graphtune.tuner.store.selection import get_best_trial, group_repeats, select_promoted_trials
from graphtune.tuner.store.trial_log import Trial, TrialLog


class SearchStages:
    def __init__(self, plan: SearchPlan, trial_log: TrialLog, budget: TimeBudget, reporter: ProgressReporter) -> None:
        self.plan, self.trial_log, self.budget, self.reporter = plan, trial_log, budget, reporter
        self.run, self.manifest, self.space = plan.inputs.run, plan.manifest, plan.manifest.parameter_space
        self.tensorboard_log = TensorBoardLog(
            self.run.path / "tensorboard", self.space, trial_log.metric, self.manifest.repeats
        )

    def create_sampled_stages(self) -> list[Stage]:
        """Return the sampler's trials and any steps outward, or nothing if the time budget allows no more trials."""
        plan, trial_log, budget = self.plan, self.trial_log, self.budget
        self._restart_lost_trials()
        if trial_log.has_scored_trial and trial_log.recorded_seconds >= budget.deadline - budget.median_trial_seconds:
            self.reporter.print_message("No time is left for new trials. A larger --time-budget extends the search.")
            return []
        pruner, repeat_count = None, self.manifest.repeats
        if plan.pruning:
            pruner = Pruner(trial_log.metric, self.space.max_epochs, *plan.pruning, plan.default_params, repeat_count)
        sampler = Sampler(self.space, plan.initial_params, self.manifest.seed)
        trials = [trial for trial in trial_log.trials if sampler.contains_params(trial.params)]
        queue = TrialQueue(trial_log, sampler.propose_params, plan.trial_count, pruner, trials, repeat_count)
        self._write_outputs(trial_log.trials)
        if trial_log.trials:
            ended_count = sum(bool(trial.status) for trial in trial_log.trials)
            self.reporter.print_fields([("Resuming", f"{ended_count} trials have ended")])
        return [self._create_stage(queue, plan.stack_size, plan.stacks_per_gpu), *self._create_outward_stages()]

    def _create_outward_stages(self) -> list[Stage]:
        """On a GPU, an idle worker tries a step past every edge of the grid while the grid trains."""
        plan, options, repeat_count = self.plan, self.plan.inputs.options, self.manifest.repeats
        if self.trial_log.trials or not (plan.stacks_per_gpu and plan.follows_edges and plan.default_params):
            return []
        if options.trials or options.time_budget or plan.slot_count <= plan.stacking.gpu_count:
            return []
        points = list_all_outward_params(self.space, plan.default_params)
        queue = TrialQueue(
            self.trial_log, lambda trials, _: points[len(trials) // repeat_count], len(points), None, [], repeat_count
        )
        return [self._create_stage(queue, plan.stack_size)]

    def create_follow_up_stages(self) -> Iterator[Stage]:
        """Yield, one after another, the pruned trials that complete after all, the steps outward, and the control."""
        plan, trial_log = self.plan, self.trial_log
        if not self.manifest.explores or self.run.is_complete() or not self._can_follow_up():
            return
        for trial in select_promoted_trials(trial_log.trials):
            trial_log.reopen_trial(trial_log.restart_trial(trial), PROMOTED_REASON)
        unfinished_trials = [trial for trial in trial_log.trials if trial.is_resumable]
        yield self._create_follow_up_stage(unfinished_trials, "the best unfinished trials train to the end")
        best_trial = get_best_trial(trial_log.trials)
        if best_trial is None or not self._can_follow_up():
            return
        points: list[Params] = []
        if plan.follows_edges:
            points = list_outward_params(self.space, best_trial.params, trial_log.trials)
        if plan.inputs.options.trials:
            points = points[: max(0, plan.inputs.options.trials - len(group_repeats(trial_log.trials)))]
        if self.manifest.repeats > 1:
            points += list_control_params(self.space, best_trial.params, trial_log.trials)
        trials = [trial_log.start_trial(params, repeat) for params in points for repeat in range(self.manifest.repeats)]
        yield self._create_follow_up_stage(trials, "; ".join(map(format_params, points)))

    def _can_follow_up(self) -> bool:
        return self.trial_log.has_scored_trial and self.budget.remaining_seconds > self.budget.median_trial_seconds

    def _create_follow_up_stage(self, trials: Sequence[Trial], description: str) -> Stage:
        queue = TrialQueue(self.trial_log, None, len(trials), trials=trials)
        stack_size = self.plan.get_stack_size(len(group_repeats(trials)))
        return self._create_stage(queue, stack_size, announcement=("Follow-up", description))

    def _create_stage(
        self,
        queue: TrialQueue,
        stack_size: int,
        is_one_per_gpu: bool = False,
        announcement: tuple[str, str] | None = None,
    ) -> Stage:
        shards, initial_weights = self.plan.inputs.shards, self.run.read_initial_weights()

        def create_spec(trial: Trial) -> TrialSpec:
            seed = self.manifest.seed + trial.repeat
            return TrialSpec(self.space.build_config(trial.params), shards, seed, initial_weights)

        return Stage(
            queue=queue,
            create_spec=create_spec,
            checkpoints=self.run.checkpoints,
            get_retained_trials=lambda: self.run.get_retained_trials(self.trial_log),
            budget=self.budget,
            progress_format=ProgressFormat("trial", self.space.max_epochs, self.plan.inputs.options.is_time_limited),
            announcement=announcement,
            get_stack_size=lambda config, shards: stack_size,
            is_one_per_gpu=is_one_per_gpu,
            on_update=self._write_outputs,
        )

    def _write_outputs(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            self.tensorboard_log.write_trial(trial)
        if not trials or any(trial.status for trial in trials):
            self.run.write_trials(self.trial_log)

    def _restart_lost_trials(self) -> None:
        """A copy from a cluster lacks the weights that were still changing, and a cut log may name deleted ones."""
        is_finalized = self.run.get_finalized_trial(self.trial_log) is not None
        for trial in self.run.get_retained_trials(self.trial_log):
            if self.run.checkpoints.has_lost_weights(trial) and not (is_finalized and trial.status):
                self.trial_log.restart_trial(trial)
