"""The stage in which the finalists train again."""

from functools import cache, partial
from itertools import filterfalse

from graphtune.search_spaces.schema import Params
from graphtune.tuner.execution.stage import Stage, TrialSpec
from graphtune.tuner.reporting.progress import ProgressFormat
from graphtune.tuner.search.budget import TimeBudget
from graphtune.tuner.search.finals import list_rerun_params
from graphtune.tuner.search.plan import SearchPlan
from graphtune.tuner.search.trial_queue import TrialQueue
from graphtune.tuner.store.selection import select_top_trials
from graphtune.tuner.store.trial_log import Trial, TrialLog


def create_finals_stage(plan: SearchPlan, search_log: TrialLog, budget: TimeBudget) -> Stage:
    run, shards, manifest = plan.inputs.run, plan.inputs.shards, plan.manifest
    assert manifest.finals is not None
    trial_log, checkpoints = run.read_stage_log("finals"), run.get_stage_checkpoints("finals")
    top_trials = select_top_trials(run.sort_trials_for_selection(search_log), manifest.finals.top)
    initial_weights, warm_start = run.read_initial_weights(), plan.inputs.warm_start
    get_fold = cache(partial(shards.select_inner_fold, manifest.seed))

    def is_leaking(params: Params) -> bool:
        """On rows that the initial weights have trained on, the finalist with the lowest learning rate would win."""
        if warm_start is None or "fold" not in params:
            return False
        return warm_start.has_seen_held_out(manifest.family, get_fold(int(params["fold"])))

    rerun_params = list(filterfalse(is_leaking, list_rerun_params(top_trials, manifest.finals, shards.metadata)))
    is_finalized = run.get_finalized_trial(search_log) is not None

    def is_retained(trial: Trial) -> bool:
        return trial.params in rerun_params and (trial.is_resumable or "fold" not in trial.params)

    def needs_restart(trial: Trial) -> bool:
        return not is_finalized and is_retained(trial) and checkpoints.has_lost_weights(trial)

    def create_spec(trial: Trial) -> TrialSpec:
        config = manifest.parameter_space.build_config(search_log.trials[int(trial.params["trial"])].params)
        rerun_shards = get_fold(int(trial.params["fold"])) if "fold" in trial.params else shards
        # Members of an ensemble gain from differing, so no two trainings share a seed.
        return TrialSpec(config, rerun_shards, manifest.seed + 1 + trial.number, initial_weights)

    numbers = ", ".join(str(trial.number) for trial in top_trials)
    return Stage(
        queue=TrialQueue.from_params(trial_log, rerun_params, needs_restart),
        create_spec=create_spec,
        checkpoints=checkpoints,
        get_retained_trials=lambda: filter(is_retained, trial_log.trials),
        budget=budget,
        progress_format=ProgressFormat("rerun", manifest.parameter_space.max_epochs),
        announcement=("Finals", f"trials {numbers} train again with new seeds, to confirm the best"),
    )
