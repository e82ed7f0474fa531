"""The end of a search: save the model, evaluate it on the test rows, and write the summary and report."""

from contextlib import suppress

from graphtune.datasets.shards import Shards
from graphtune.errors import InputError, RunError, UntrustedCodeError
from graphtune.models.family import EnsembleMember, EvaluationResult, get_family
from graphtune.models.pairs.family import PairFamily
from graphtune.output_paths import OUT_OF_FOLD_FILE
from graphtune.tuner.reporting.findings import Findings
from graphtune.tuner.reporting.model_readme import write_model_readme
from graphtune.tuner.reporting.report import write_report
from graphtune.tuner.reporting.results import build_result_fields
from graphtune.tuner.reporting.summary import describe_first_error, summarize_model, summarize_search
from graphtune.tuner.search.finals import FinalsResult
from graphtune.tuner.stages.pipeline import SearchPipeline
from graphtune.tuner.store.documents import RunManifest, RunResult
from graphtune.tuner.store.run_directory import Run


def finalize_run(pipeline: SearchPipeline, finished: bool) -> None:
    run, manifest, trial_log = pipeline.run, pipeline.manifest, pipeline.trial_log
    result = _save_and_evaluate_model(pipeline)
    status = "interrupted" if not finished else "complete" if result else "failed"
    summary = summarize_search(run, manifest, trial_log, status)
    if result and (trial := run.get_selected_trial(trial_log)).best_epoch:
        findings = Findings.from_search(manifest, trial_log, result)
        summary |= summarize_model(manifest, trial, result) | findings.to_summary()
        write_report(run, trial_log, pipeline.shards, finished, findings)
        pipeline.reporter.print_message("")
        pipeline.reporter.print_fields(build_result_fields(run, trial_log, result, findings, finished))
    trial_log.record_elapsed_time()
    run.write_document("summary", summary | {"seconds": trial_log.recorded_seconds})
    if status == "failed":
        raise RunError(describe_first_error(run, trial_log))


def _save_and_evaluate_model(pipeline: SearchPipeline) -> RunResult | None:
    """Save and evaluate the model, unless its trainings are unchanged and its files are intact."""
    from graphtune.models.device import use_single_thread

    run, manifest, shards, trial_log = pipeline.run, pipeline.manifest, pipeline.shards, pipeline.trial_log
    family, model_directory, finalized_trial = (
        get_family(manifest.family),
        run.path / "model",
        run.get_finalized_trial(trial_log),
    )
    stored_result, is_intact = None, False
    with suppress(InputError):
        # A model with user code is kept if its checksums match. It is saved again before any evaluation.
        with suppress(UntrustedCodeError):
            family.load(model_directory)
            is_intact = True
        stored_result = run.read_result()
    if stored_result and stored_result.prevalence != manifest.prevalence:
        stored_result, is_intact = None, False
    if finalized_trial and stored_result:
        return stored_result
    if (selection := pipeline.selection) is None:
        return None
    blending, baselines = pipeline.blending, pipeline.baselines
    trainings = [result for _, result in selection.members]
    members, folds = blending.get_completed_trials() if blending else ([], [])
    if (
        stored_result
        and stored_result.folds
        and (len(folds) < stored_result.folds or len(folds[0]) < len(stored_result.learners))
    ):
        return stored_result  # an extension that was cut short must not replace a fuller blend
    trainings += [*members, *(trial for fold in folds for trial in fold), *baselines.get_completed_trials()]
    identity = [number for trial in trainings if trial.best_epoch for number in (trial.number, trial.best_epoch.epoch)]
    evaluation: EvaluationResult | None = stored_result if stored_result and stored_result.of == identity else None
    needs_saving = evaluation is None and not (finalized_trial and is_intact)
    with use_single_thread():
        if needs_saving and blending and members:
            blending.save_model(model_directory, selection.trial)
        elif needs_saving:
            _save_networks(run, manifest, shards, selection)
        evaluation = evaluation or family.evaluate_model(model_directory, shards, baselines.load_members())
    composition = {
        "of": identity,
        "networks": len(members or selection.members),
        "finalists": selection.finalists,
        "folds": len(folds),
        "prevalence": manifest.prevalence,
    }
    run_result = RunResult.model_validate(evaluation.model_dump() | composition)
    if needs_saving:
        write_model_readme(model_directory, manifest, run_result)
    run.write_document("assessment", run_result.model_dump())
    return run_result


def _save_networks(run: Run, manifest: RunManifest, shards: Shards, selection: FinalsResult) -> None:
    """Save the networks of the search and its finals as the model, without retraining."""
    family, members = get_family(manifest.family), []
    for trial, result in selection.members:
        checkpoints = run.checkpoints if result is trial else run.get_stage_checkpoints("finals")
        members.append(
            EnsembleMember(manifest.parameter_space.build_config(trial.params), checkpoints.load_weights(result))
        )
    if isinstance(family, PairFamily):
        family.save_model(members, shards, run.path / "model", manifest.prevalence)
    else:
        family.save_model(members, shards, run.path / "model")
    (run.path / OUT_OF_FOLD_FILE).unlink(missing_ok=True)
