"""The stages that train a blend: the other learners' search, the folds, and the members."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from graphtune.datasets.shards import Shards
from graphtune.models.config import TrainConfig
from graphtune.models.pairs.fitting import fit_calibrations
from graphtune.search_spaces.schema import Params
from graphtune.tuner.execution.stage import Stage, TrialSpec
from graphtune.tuner.formatting import format_count
from graphtune.tuner.reporting.progress import ProgressFormat
from graphtune.tuner.search.budget import TimeBudget, estimate_blend_cost
from graphtune.tuner.search.plan import SearchPlan
from graphtune.tuner.search.sampler import Sampler
from graphtune.tuner.search.trial_queue import TrialQueue
from graphtune.tuner.stages.blend_trainings import BlendTrainings, drop_learner_param, fix_training_length
from graphtune.tuner.store.trial_log import ALL_ROWS_FOLD, Trial


class BlendStages:
    def __init__(self, plan: SearchPlan, blending: BlendTrainings, budget: TimeBudget) -> None:
        self.plan, self.blending = plan, blending
        self.manifest, self.budget = plan.manifest, replace(budget, runs_full_trials=False)
        self.has_time_budget = bool(plan.inputs.options.time_budget)

    def get_background_stages(self) -> list[Stage]:
        """Return the work that does not depend on the search's winner, and so can use its idle workers."""
        if self.has_time_budget:
            return []
        return self.learner_search_stages or [self._other_learners_stage]

    def create_training_stages(self, best_trial: Trial) -> list[Stage]:
        """Return the stages that train the folds and members of every learner."""
        if self.budget.remaining_seconds <= 0 or not self.blending.folds:
            return []
        learners = list(self.blending.settings)
        if self._is_too_slow(best_trial):
            learners.remove(self.manifest.family)
        folds = format_count(len(self.blending.folds), "fold")
        announcement = ("Folds", f"{', '.join(learners)} on {folds}, and on all but the test rows")
        if self.has_time_budget:
            return [self._create_stage(self._list_points(learners), announcement)]
        # The searched learner's trainings are the longest. With those first, the workers end together.
        return [self._create_stage(self._list_points([self.manifest.family]), announcement), self._other_learners_stage]

    def create_extra_member_stages(self) -> list[Stage]:
        """Each learner gets further seeds in proportion to its weight in the blend."""
        blending, extra_count = self.blending, self.blending.blend.extra_members
        if not extra_count or self.budget.remaining_seconds <= 0 or not blending.get_completed_trials()[0]:
            return []
        calibrations, points = fit_calibrations(blending.predict_out_of_fold(), self.manifest.data.metric), []
        for name in calibrations[0].weights:
            weight = fmean(calibration.weights[name] for calibration in calibrations)
            for index in range(round(extra_count * weight)):
                points.append(blending.create_params(name, ALL_ROWS_FOLD, blending.count_members(name) + index))
        points.sort(key=lambda params: params["repeat"])
        return [self._create_stage(points, ("Members", "more seeds for the learners with the most weight"))]

    @cached_property
    def _other_learners_stage(self) -> Stage:
        return self._create_stage(self._list_points(list(self.manifest.learners)))

    @cached_property
    def learner_search_stages(self) -> list[Stage]:
        """The other learners take turns, each with its own sampler, and are scored on the first fold."""
        run, spaces, seed = self.plan.inputs.run, self.manifest.learners, self.manifest.seed
        trial_count, later_trainings = self.blending.blend.trials, estimate_blend_cost(self.manifest, False)
        budget = replace(self.budget, pending_rounds=later_trainings / self.plan.slot_count)
        if trial_count == 1 or not spaces or budget.remaining_seconds <= 0 or not self.blending.folds:
            return []
        trial_log = run.read_stage_log("learners")
        samplers = {name: Sampler(space.parameter_space, [space.first_guess], seed) for name, space in spaces.items()}
        turns = [
            name for turn in range(trial_count) for name, space in spaces.items() if turn < space.parameter_space.size
        ]

        def propose_params(trials: Sequence[Trial], stack_params: Params | None) -> Params:
            name = turns[len(trials)]
            history = [trial for trial in trials if trial.params["learner"] == name]
            history = [replace(trial, params=drop_learner_param(trial.params)) for trial in history]
            return {"learner": name} | (samplers[name].propose_params(history) or {})

        def create_spec(trial: Trial) -> TrialSpec:
            config = spaces[str(trial.params["learner"])].parameter_space.build_config(drop_learner_param(trial.params))
            return TrialSpec(fix_training_length(config), self.blending.folds[0], seed)

        for trial in trial_log.trials:
            if trial.curve and trial.is_resumable:
                trial_log.restart_trial(trial)
        return [
            Stage(
                queue=TrialQueue(trial_log, propose_params, len(turns)),
                create_spec=create_spec,
                checkpoints=run.get_stage_checkpoints("learners"),
                get_retained_trials=lambda: [trial for trial in trial_log.trials if not trial.status],
                budget=budget,
                progress_format=ProgressFormat("training"),
                announcement=("Learners", f"searching the settings of {', '.join(spaces)}"),
            )
        ]

    def _list_points(self, learners: Sequence[str]) -> list[Params]:
        """Fold by fold, so that wherever time runs out the learners can be compared on the same rows."""
        folds: list[int | str] = [ALL_ROWS_FOLD, *range(len(self.blending.folds))] if self.blending.folds else []
        points = [self.blending.create_params(name, fold) for fold in folds for name in learners]
        for name in learners if folds else ():
            points += [
                self.blending.create_params(name, ALL_ROWS_FOLD, i) for i in range(1, self.blending.count_members(name))
            ]
        return points if self.has_time_budget else sorted(points, key=lambda params: params["fold"] != ALL_ROWS_FOLD)

    def _is_too_slow(self, best_trial: Trial) -> bool:
        """Whether the searched learner could not finish a member and a fold in time, and is not needed to."""
        name = self.manifest.family
        current_trials = self.blending.get_current_trials()
        has_started = any(trial.status == "completed" and trial.params["learner"] == name for trial in current_trials)
        training_seconds = best_trial.seconds / best_trial.epoch_count * self.blending.get_settings(name).config.epochs
        needed_seconds = training_seconds * (1.5 + 1.5 / self.plan.slot_count)
        return bool(self.manifest.learners) and not has_started and needed_seconds > self.budget.remaining_seconds

    def _create_stage(self, points: Sequence[Params], announcement: tuple[str, str] | None = None) -> Stage:
        blending, start = self.blending, self.plan.inputs.warm_start

        def create_spec(trial: Trial) -> TrialSpec:
            name, fold = str(trial.params["learner"]), trial.params["fold"]
            index = len(blending.folds) if fold == ALL_ROWS_FOLD else int(fold)
            shards = [*blending.folds, blending.non_test_rows][index]
            initial_weights = None
            if (
                start
                and name == self.manifest.family
                and (fold == ALL_ROWS_FOLD or not start.has_seen_held_out(name, shards))
            ):
                initial_weights = start.content
            # Members gain from differing, so each fold and repeat has its own seed.
            seed = self.manifest.seed + 1 + index + int(trial.params["repeat"])
            return TrialSpec(blending.get_config(trial), shards, seed, initial_weights)

        def get_stack_size(config: TrainConfig, shards: Shards) -> int:
            # A stack of members saves time only on a GPU, and only if there are more trainings than workers.
            stacking = self.plan.stacking
            is_faster = stacking.gpu_count and len(points) > stacking.slot_count
            return stacking.get_max_size(config, shards) if is_faster or stacking.requested_size else 1

        return Stage(
            queue=TrialQueue.from_params(blending.trial_log, points, blending.checkpoints.needs_retraining),
            create_spec=create_spec,
            checkpoints=blending.checkpoints,
            get_retained_trials=blending.get_current_trials,
            get_stack_size=get_stack_size,
            budget=self.budget,
            progress_format=ProgressFormat("training"),
            announcement=announcement,
        )
