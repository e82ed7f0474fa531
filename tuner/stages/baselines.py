"""The networks that a model is compared with. They train on the workers, with the winner's settings."""

from dataclasses import replace
from typing import Any

from graphtune.datasets.shards import Shards
from graphtune.models.family import EnsembleMember, get_family
from graphtune.search_spaces.schema import Params
from graphtune.tuner.execution.stage import Stage, TrialSpec
from graphtune.tuner.reporting.progress import ProgressFormat
from graphtune.tuner.search.budget import TimeBudget
from graphtune.tuner.search.trial_queue import TrialQueue
from graphtune.tuner.store.documents import RunManifest
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.trial_log import Trial


class Baselines:
    """The params of a training name its `baseline`, and the `trial` that gave its settings."""

    def __init__(self, run: Run, manifest: RunManifest, shards: Shards, best_trial: Trial) -> None:
        self.trial_log, self.checkpoints = run.read_stage_log("baselines"), run.get_stage_checkpoints("baselines")
        self.configs = get_family(manifest.family).get_baseline_configs(
            manifest.parameter_space.build_config(best_trial.params), shards.metadata
        )
        self.points: list[Params] = [{"baseline": name, "trial": best_trial.number} for name in self.configs]
        self.run, self.shards, self.seed = run, shards, manifest.seed

    def create_stages(self, budget: TimeBudget) -> list[Stage]:
        budget = replace(budget, pending_rounds=0, runs_full_trials=False)
        if not self.points or self.run.is_complete() or budget.remaining_seconds <= 0:
            return []
        return [
            Stage(
                queue=TrialQueue.from_params(self.trial_log, self.points, self.checkpoints.needs_retraining),
                create_spec=lambda trial: TrialSpec(
                    self.configs[str(trial.params["baseline"])], self.shards, self.seed
                ),
                checkpoints=self.checkpoints,
                get_retained_trials=lambda: [trial for trial in self.trial_log.trials if trial.params in self.points],
                budget=budget,
                progress_format=ProgressFormat("baseline"),
                announcement=("Baselines", f"{', '.join(self.configs)}, with the best trial's settings"),
            )
        ]

    def get_completed_trials(self) -> list[Trial]:
        """A baseline that was cut short is excluded, since it would flatter the model."""
        trials = self.trial_log.trials
        return [trial for trial in trials if trial.params in self.points and self.checkpoints.is_usable(trial)]

    def load_members(self) -> dict[str, EnsembleMember[Any]]:
        trials = {str(trial.params["baseline"]): trial for trial in self.get_completed_trials()}
        return {
            name: EnsembleMember(self.configs[name], self.checkpoints.load_weights(trials[name])) for name in trials
        }
