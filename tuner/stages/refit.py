"""Train a run's model again on every row, test rows included."""

import tempfile
from pathlib import Path
from typing import cast

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.folds import build_refit_shards
from graphtune.errors import InputError, RunError, UntrustedCodeError
from graphtune.models.family import EnsembleMember, get_family
from graphtune.models.pairs.family import PairFamily
from graphtune.models.pairs.learners.config import PairConfig
from graphtune.models.pairs.metadata import read_pair_model
from graphtune.models.pairs.saving import save_refitted_model
from graphtune.search_spaces.schema import USER_NETWORK
from graphtune.storage import stage_model_directory
from graphtune.tuner.execution.runner import run_stage
from graphtune.tuner.execution.stage import Stage, TrialSpec
from graphtune.tuner.formatting import format_count
from graphtune.tuner.reporting.model_readme import write_model_readme
from graphtune.tuner.reporting.progress import ProgressFormat, ProgressReporter
from graphtune.tuner.search.budget import TimeBudget
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.trial_queue import TrialQueue
from graphtune.tuner.stages.blend_trainings import fix_training_length
from graphtune.tuner.store.checkpoints import CheckpointStore
from graphtune.tuner.store.documents import RunManifest
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.trial_log import ALL_ROWS_FOLD, Trial, TrialLog


def run_refit(
    run: Run,
    output_directory: Path,
    trial_number: int | None,
    options: SearchOptions,
    trust_code: bool,
    reporter: ProgressReporter,
) -> Path:
    manifest, result, shards = run.read_manifest(), run.read_result(), run.read_shards()
    model_family = get_family(manifest.family)
    if not isinstance(model_family, PairFamily):
        raise InputError(
            f"refit is for models of molecules or pairs, and {run.path} holds a model of the {manifest.family} family"
        )
    metadata, files = read_pair_model(run.path / "model")
    if USER_NETWORK in metadata.learners and not trust_code:
        raise UntrustedCodeError(f"the model in {run.path} uses custom code")
    configs = [member.build_config(files) for member in metadata.members]
    # A blend's members have a fixed length already. Other networks train as long as their best epoch.
    best_epochs = [None] * len(configs) if metadata.folds else result.best_epochs[: len(configs)]
    configs = [fix_training_length(config, epoch) for config, epoch in zip(configs, best_epochs, strict=True)]
    if trial_number is not None:
        configs = _use_trial_settings(configs, manifest, run.get_trial(trial_number))
    reporter.print_fields(
        [("Refitting", f"{format_count(len(configs), 'member')} on all {sum(shards.metadata.counts.values()):,} rows")]
    )
    trial_log = TrialLog(None, shards.metadata.metric)
    refit_shards, initial_weights = build_refit_shards(shards), run.read_initial_weights()

    def create_spec(trial: Trial) -> TrialSpec:
        config, seed = configs[trial.number], manifest.seed + 1 + trial.number
        return TrialSpec(config, refit_shards, seed, initial_weights if config.learner == manifest.family else None)

    with tempfile.TemporaryDirectory() as temporary_directory:
        checkpoints = CheckpointStore(Path(temporary_directory, "checkpoints"))
        stage = Stage(
            queue=TrialQueue(
                trial_log,
                lambda trials, _: {"learner": configs[len(trials)].learner, "fold": ALL_ROWS_FOLD},
                len(configs),
            ),
            create_spec=create_spec,
            checkpoints=checkpoints,
            get_retained_trials=lambda: trial_log.trials,
            budget=TimeBudget(trial_log),
            progress_format=ProgressFormat("training"),
        )
        run_stage(stage, manifest, shards, options, reporter)
        if failed_trial := next((trial for trial in trial_log.trials if trial.status != "completed"), None):
            raise RunError(f"the training of {failed_trial.params['learner']} gave no model: {failed_trial.reason}")
        members = [EnsembleMember(configs[trial.number], checkpoints.load_weights(trial)) for trial in trial_log.trials]
    with stage_model_directory(output_directory) as model_directory:
        save_refitted_model(model_directory, run.path / "model", members, Pairs.from_shards(shards))
        write_model_readme(model_directory, manifest, result, is_refitted=True, refit_trial_number=trial_number)
    note = "this model trained on the test rows, so it has no test score of its own. It keeps the run's calibration"
    reporter.print_fields([("Files", f"{output_directory}, a model directory for `graphtune predict`"), ("Note", note)])
    return output_directory


def _use_trial_settings(configs: list[PairConfig], manifest: RunManifest, trial: Trial) -> list[PairConfig]:
    """Return `configs`, with the settings of `trial` for each member of the searched learner."""
    if all(config.learner != manifest.family for config in configs):
        raise InputError(f"--trial {trial.number} has settings of {manifest.family}, and the model has no such member")
    best_epoch = trial.best_epoch.epoch if trial.best_epoch and trial.status == "completed" else None
    trial_config = cast(
        PairConfig, fix_training_length(manifest.parameter_space.build_config(trial.params), best_epoch)
    )
    return [trial_config if config.learner == manifest.family else config for config in configs]
