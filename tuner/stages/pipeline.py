"""The order of a search's stages, and the one decision on what its model is made of."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from graphtune.models.family import get_family
from graphtune.tuner.execution.stage import Stage, StageGroup
from graphtune.tuner.reporting.progress import ProgressReporter
from graphtune.tuner.search.budget import (
    BLEND_BUDGET_FRACTIONS,
    FINALS_BUDGET_FRACTIONS,
    TimeBudget,
    estimate_blend_cost,
)
from graphtune.tuner.search.finals import FinalsResult, list_rounds, select_winner
from graphtune.tuner.search.plan import SearchPlan
from graphtune.tuner.stages.baselines import Baselines
from graphtune.tuner.stages.blend_stages import BlendStages
from graphtune.tuner.stages.blend_trainings import BlendTrainings
from graphtune.tuner.stages.finals import create_finals_stage
from graphtune.tuner.stages.search_stages import SearchStages
from graphtune.tuner.store.trial_log import TrialLog


class SearchPipeline:
    def __init__(self, plan: SearchPlan, trial_log: TrialLog, reporter: ProgressReporter) -> None:
        self.plan, self.trial_log, self.reporter = plan, trial_log, reporter
        self.run, self.shards, self.manifest = plan.inputs.run, plan.inputs.shards, plan.manifest
        manifest, finals = plan.manifest, plan.manifest.finals
        self.blending = BlendTrainings(self.run, manifest, self.shards) if manifest.blend else None
        self.later_trainings, network_count = 0.0, 1  # after the search; and to calibrate and test
        if finals:
            self.later_trainings = finals.top * len(list_rounds(finals.repeats, self.shards.metadata))
            network_count = finals.top * (1 + finals.repeats)
        if manifest.blend:
            self.later_trainings = estimate_blend_cost(manifest, with_learner_search=True)
            network_count = manifest.folds + len(manifest.learners)
        fractions = BLEND_BUDGET_FRACTIONS if manifest.blend else FINALS_BUDGET_FRACTIONS
        baseline_trials = get_family(manifest.family).baseline_trial_count
        self.budget = TimeBudget(
            trial_log, plan.inputs.options.time_budget_seconds, baseline_trials, network_count, fractions
        )

    def iterate_stage_groups(self) -> Iterator[StageGroup]:
        """Each stage is created when those before it have finished, since it depends on their results."""
        plan, trial_log, budget = self.plan, self.trial_log, self.budget
        later_rounds = budget.pending_rounds + math.ceil(self.later_trainings / plan.slot_count)
        search = SearchStages(plan, trial_log, replace(budget, pending_rounds=later_rounds), self.reporter)
        blend = BlendStages(plan, self.blending, budget) if self.blending else None
        if sampled_stages := search.create_sampled_stages():
            background_stages = blend.get_background_stages() if blend else []
            yield from self._activate_stages(sampled_stages, background_stages)
            for stage in search.create_follow_up_stages():
                yield from self._activate_stages([stage], background_stages)
        if not trial_log.has_scored_trial:
            return
        if blend:
            yield from self._activate_stages(blend.learner_search_stages)
        elif self.manifest.finals and budget.can_start_trial:
            yield from self._activate_stages([create_finals_stage(plan, trial_log, budget)])
        assert self.selection is not None
        if blend:
            yield from self._activate_stages(blend.create_training_stages(self.selection.trial))
            yield from self._activate_stages(blend.create_extra_member_stages())
        yield from self._activate_stages(self.baselines.create_stages(budget))

    @cached_property
    def selection(self) -> FinalsResult | None:
        """The winner and its ensemble, or None if no trial has a score. Read it only after the finals."""
        # A blend follows the best score: it may have been left on an earlier winner by an interrupted extension.
        finalized_trial = None if self.blending else self.run.get_finalized_trial(self.trial_log)
        candidates, finals_log = self.run.sort_trials_for_selection(self.trial_log), self.run.read_stage_log("finals")
        selection = select_winner(candidates, finals_log, self.manifest.finals, finalized_trial)
        if selection and self.blending:
            self.blending.select_settings(selection.trial, self.trial_log)
        return selection

    @cached_property
    def baselines(self) -> Baselines:
        assert self.selection is not None
        return Baselines(self.run, self.manifest, self.shards, self.selection.trial)

    def _activate_stages(self, stages: list[Stage], background_stages: Sequence[Stage] = ()) -> Iterator[StageGroup]:
        """Finish each of `stages` in turn. The later ones, and then `background_stages`, use its idle workers."""
        if any(stage.queue.remaining_count for stage in stages) and stages[0].announcement:
            self.reporter.print_fields([stages[0].announcement])
        for index in range(len(stages)):
            group = [*stages[index:], *background_stages]
            if any(stage.queue.remaining_count for stage in group):
                (self.run.path / "summary.json").unlink(missing_ok=True)
            yield group
