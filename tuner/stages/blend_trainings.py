"""The trainings that a blend is made of, and the model that the finished ones give (docs/blending.md)."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.folds import build_fold_shards, build_refit_shards
from graphtune.datasets.shards import Shards
from graphtune.models.config import TrainConfig
from graphtune.models.family import EnsembleMember
from graphtune.models.pairs.held_out import HeldOutPredictions
from graphtune.models.pairs.saving import save_model
from graphtune.output_paths import OUT_OF_FOLD_FILE
from graphtune.search_spaces.schema import Params
from graphtune.storage import write_atomically
from graphtune.tuner.search.effects import select_tied_trials
from graphtune.tuner.store.documents import RunManifest
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.selection import get_best_trial, group_repeats
from graphtune.tuner.store.trial_log import ALL_ROWS_FOLD, Trial, TrialLog

DEFAULT_PARAMS_TRIAL = -1  # in place of a trial's number, for a learner whose settings were not searched
# Each member costs a full training, so their number grows with the search that the machine could afford.
POINTS_PER_TIED_MEMBER = 12
MAX_TIED_MEMBERS = 4


class LearnerSettings(NamedTuple):
    trial_number: int  # of the trial that chose `config`
    config: TrainConfig


class BlendTrainings:
    """The params of a training name its `learner`, the `trial` that chose its settings, its `fold` and its `repeat`."""

    def __init__(self, run: Run, manifest: RunManifest, shards: Shards) -> None:
        assert manifest.blend is not None
        self.run, self.manifest, self.blend, self.shards = run, manifest, manifest.blend, shards
        self.trial_log, self.checkpoints = run.read_stage_log("folds"), run.get_stage_checkpoints("folds")
        self.settings = self._select_other_settings()

    def select_settings(self, best_trial: Trial, search_log: TrialLog) -> None:
        """Add the searched learner, whose members take turns with the settings of the trials tied with `best_trial`.

        The settings of the other learners are updated too.
        """
        member_count = min(len(group_repeats(search_log.trials)) // POINTS_PER_TIED_MEMBER, MAX_TIED_MEMBERS)
        member_count = max(member_count, self.manifest.members[self.manifest.family])
        tied_trials = [best_trial]
        if self.manifest.explores and member_count > 1:
            ranked_trials = select_tied_trials(search_log.trials, self.manifest.parameter_space, search_log.metric)
            tied_trials += [trial for trial in ranked_trials if trial.params != best_trial.params]
        searched = []
        for trial in tied_trials[:member_count]:
            assert trial.best_epoch is not None
            config = self.manifest.parameter_space.build_config(trial.params)
            searched.append(LearnerSettings(trial.number, fix_training_length(config, trial.best_epoch.epoch)))
        self.settings = {self.manifest.family: searched} | self._select_other_settings()

    def get_settings(self, learner: str, repeat: int = 0) -> LearnerSettings:
        return self.settings[learner][repeat % len(self.settings[learner])]

    def get_config(self, trial: Trial) -> TrainConfig:
        return self.get_settings(str(trial.params["learner"]), int(trial.params["repeat"])).config

    def count_members(self, learner: str) -> int:
        return max(self.manifest.members[learner], len(self.settings[learner]))

    def _select_other_settings(self) -> dict[str, list[LearnerSettings]]:
        completed = [trial for trial in self.run.read_stage_log("learners").trials if trial.status == "completed"]
        settings = {}
        for name, space in self.manifest.learners.items():
            best_trial = get_best_trial([trial for trial in completed if trial.params["learner"] == name])
            config = space.parameter_space.build_config(
                drop_learner_param(best_trial.params) if best_trial else space.first_guess
            )
            trial_number = best_trial.number if best_trial else DEFAULT_PARAMS_TRIAL
            settings[name] = [LearnerSettings(trial_number, fix_training_length(config))]
        return settings

    @cached_property
    def folds(self) -> list[Shards]:
        return build_fold_shards(self.shards, self.blend.folds, self.manifest.seed)[: self.manifest.folds]

    @cached_property
    def non_test_rows(self) -> Shards:
        return build_refit_shards(self.shards.drop_test_rows())

    def create_params(self, learner: str, fold: int | str, repeat: int = 0) -> Params:
        trial_number = self.get_settings(learner, repeat).trial_number
        return {"learner": learner, "trial": trial_number, "fold": fold, "repeat": repeat}

    def get_current_trials(self) -> list[Trial]:
        """Exclude the trainings whose settings an extended search has replaced."""

        def is_current(trial: Trial) -> bool:
            learner, repeat = str(trial.params["learner"]), int(trial.params["repeat"])
            return (
                learner not in self.settings or trial.params["trial"] == self.get_settings(learner, repeat).trial_number
            )

        return list(filter(is_current, self.trial_log.trials))

    def get_completed_trials(self) -> tuple[list[Trial], list[list[Trial]]]:
        """Return the members, and one training per learner for each fold that all their learners completed.

        A learner takes part if it has a member and the first fold.
        """
        trials = list(filter(self.checkpoints.is_usable, self.get_current_trials()))
        by_fold = {(trial.params["learner"], trial.params["fold"]): trial for trial in trials}
        learners = [name for name in self.settings if {(name, ALL_ROWS_FOLD), (name, 0)} <= by_fold.keys()]
        on_all_rows = [trial for trial in trials if trial.params["fold"] == ALL_ROWS_FOLD]
        members = [trial for name in learners for trial in on_all_rows if trial.params["learner"] == name]
        folds = [
            [by_fold[name, fold] for name in learners]
            for fold in range(self.manifest.folds)
            if learners and all((name, fold) in by_fold for name in learners)
        ]
        return members, folds

    def predict_out_of_fold(self) -> HeldOutPredictions:
        folds = self.get_completed_trials()[1]
        return HeldOutPredictions.from_folds(
            (Pairs.from_shards(self.folds[int(fold[0].params["fold"])]), [self.load_member(trial) for trial in fold])
            for fold in folds
        )

    def save_model(self, model_directory: Path, best_trial: Trial) -> None:
        (members, folds), held_out = self.get_completed_trials(), self.predict_out_of_fold()
        searched = EnsembleMember(
            self.manifest.parameter_space.build_config(best_trial.params), self.run.checkpoints.load_weights(best_trial)
        )
        metadata = save_model(
            model_directory,
            self.manifest.family,
            self.shards,
            members=[self.load_member(trial) for trial in members],
            train=Pairs.from_shards(self.shards.drop_test_rows()),
            held_out=held_out,
            explainers=[searched],
            prevalence=self.manifest.prevalence,
            folds=len(folds),
        )
        with write_atomically(self.run.path / OUT_OF_FOLD_FILE) as temporary_path:
            pq.write_table(held_out.to_table(metadata.calibrations), temporary_path)

    def load_member(self, trial: Trial) -> EnsembleMember[Any]:
        return EnsembleMember(self.get_config(trial), self.checkpoints.load_weights(trial))


def fix_training_length[Config: TrainConfig](config: Config, best_epoch: int | None = None) -> Config:
    """The same training with a fixed length, so that no held-out row decides where it ends."""
    epochs = config.epochs if config.schedule == "cosine" or best_epoch is None else best_epoch
    schedule = "constant" if config.schedule == "plateau" else config.schedule
    return config.model_copy(update={"epochs": epochs, "validate_every": epochs, "patience": 0, "schedule": schedule})


def drop_learner_param(params: Params) -> Params:
    return {name: value for name, value in params.items() if name != "learner"}
