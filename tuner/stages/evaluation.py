"""Retrain a run's selected configuration under the paper's protocol."""

from typing import Any

from graphtune.datasets.splits import FOLD_COUNT
from graphtune.errors import InputError, RunError
from graphtune.models.family import get_family
from graphtune.search_spaces.schema import Params
from graphtune.tuner.execution.runner import run_stage
from graphtune.tuner.execution.stage import Stage, TrialSpec
from graphtune.tuner.formatting import format_params
from graphtune.tuner.reporting.evaluation_summary import generate_evaluation_fields, summarize_evaluation
from graphtune.tuner.reporting.progress import ProgressFormat, ProgressReporter
from graphtune.tuner.reporting.report import write_report
from graphtune.tuner.search.budget import TimeBudget
from graphtune.tuner.search.options import MAX_REPEATS, SearchOptions
from graphtune.tuner.search.trial_queue import TrialQueue
from graphtune.tuner.search.warm_start import require_no_leakage
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.trial_log import Trial, TrialLog


def run_evaluation(
    run: Run, repeats: int, trial_number: int | None, options: SearchOptions, reporter: ProgressReporter
) -> dict[str, Any]:
    if not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"--repeats must be between 1 and {MAX_REPEATS}, got {repeats}")
    with run.acquire_lock():
        evaluation = _Evaluation(run, repeats, trial_number)
        description = f"{evaluation.shards.metadata.title}, {format_params(evaluation.selected_trial.params)}"
        reporter.print_fields([("Evaluating", description), ("Protocol", evaluation.protocol)])
        evaluation.train_repeats(options, reporter)
        scored_runs = evaluation.score_repeats(on_gpu=options.can_use_gpu)
        result = summarize_evaluation(evaluation.manifest, evaluation.selected_trial, evaluation.protocol, scored_runs)
        run.write_document("evaluation", result)
        write_report(run, run.read_trial_log(), evaluation.shards)
    reporter.print_fields(list(generate_evaluation_fields(run, result)))
    return result


class _Evaluation:
    """Each training has its own seed. Cross-validated data also gets new folds each repeat."""

    def __init__(self, run: Run, repeats: int, trial_number: int | None) -> None:
        self.manifest = run.read_manifest()
        self.shards = run.read_shards()
        self.selected_trial = run.get_selected_trial(run.read_trial_log())
        if trial_number is not None:
            self.selected_trial = run.get_trial(trial_number)
        self.family = get_family(self.manifest.family)
        self.config = self.manifest.parameter_space.build_config(self.selected_trial.params)
        fold_count = FOLD_COUNT if self.shards.metadata.folds else 1
        repeat_folds = [(repeat, fold) for repeat in range(repeats) for fold in range(fold_count)]
        self.trial_params: list[Params] = [{"repeat": repeat, "fold": fold} for repeat, fold in repeat_folds]
        if fold_count > 1:
            self.protocol = f"{repeats} × {fold_count}-fold cross-validation"
            self.datasets = [
                self.shards.select_fold(self.manifest.seed + repeat, fold) for repeat, fold in repeat_folds
            ]
        else:
            self.protocol, self.datasets = f"{repeats} × the run's split, with fresh seeds", [self.shards]
        self.initial_weights = run.read_initial_weights()
        if self.initial_weights:
            for shards in self.datasets:
                require_no_leakage(self.initial_weights, self.family, shards)
        self.output_run = Run(run.path / "evaluation" / f"trial-{self.selected_trial.number}")
        self.trial_log = TrialLog(self.output_run.path / "ledger.jsonl", self.shards.metadata.metric)
        self.test_scores = self.output_run.read_document("tests") if self.output_run.has_document("tests") else {}

    def train_repeats(self, options: SearchOptions, reporter: ProgressReporter) -> None:
        stage = Stage(
            queue=TrialQueue.from_params(self.trial_log, self.trial_params, lambda trial: trial.status == "failed"),
            create_spec=self._create_spec,
            checkpoints=self.output_run.checkpoints,
            get_retained_trials=lambda: [
                trial for trial in self.trial_log.trials if str(trial.number) not in self.test_scores
            ],
            budget=TimeBudget(self.trial_log),
            progress_format=ProgressFormat("trial", self.config.epochs),
        )
        try:
            run_stage(stage, self.manifest, self.shards, options, reporter)
        except KeyboardInterrupt:
            reporter.raise_interrupt()

    def score_repeats(self, on_gpu: bool) -> list[dict[str, Any]]:
        """Return the params and `test` scores of each training. It is scored once, and its weights are then deleted."""
        from graphtune.models.device import set_gpu_allowed, use_single_thread

        test_scores, checkpoints = self.test_scores, self.output_run.checkpoints
        for trial in self.trial_log.trials[: len(self.trial_params)]:
            if trial.best_epoch is None or trial.status == "failed":
                raise RunError(f"the training of {format_params(trial.params)} gave no model: {trial.reason}")
            if str(trial.number) not in test_scores:
                shards = self._create_spec(trial).shards
                weights = checkpoints.load_weights(trial)
                with use_single_thread(), set_gpu_allowed(on_gpu):
                    test_scores[str(trial.number)] = self.family.score_test_split(self.config, shards, weights)
                self.output_run.write_document("tests", test_scores)
                checkpoints.delete_weights(trial.number, trial.best_epoch.epoch)
        return [params | {"test": test_scores[str(number)]} for number, params in enumerate(self.trial_params)]

    def _create_spec(self, trial: Trial) -> TrialSpec:
        shards = self.datasets[trial.number % len(self.datasets)]
        return TrialSpec(self.config, shards, self.manifest.seed + 1 + trial.number, self.initial_weights)
