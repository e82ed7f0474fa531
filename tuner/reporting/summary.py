"""The content of `summary.json` (docs/runs.md), and the message for a search that gave no model."""

from typing import Any

from graphtune.models.evaluation.comparison import summarize_comparison
from graphtune.tuner.store.documents import RunManifest, RunResult
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.trial_log import Trial, TrialLog


def summarize_search(run: Run, manifest: RunManifest, trial_log: TrialLog, status: str) -> dict[str, Any]:
    """Return the keys that every summary has. Those that need a model are empty."""
    return {
        "verdict": None,
        "status": status,
        "space": manifest.space,
        "dataset": manifest.data.name,
        "synthetic": manifest.data.synthetic,
        "preset": manifest.preset,
        "pretrained": manifest.pretrained,
        "transform": manifest.data.spec.get("transform"),
        "metric": trial_log.metric,
        "trials": sum(bool(trial.status) for trial in trial_log.trials),
        "epochs_spent": run.count_trained_epochs(trial_log),
        "best": None,
        "baselines": {},
        "effects": {},
    }


def summarize_model(manifest: RunManifest, best_trial: Trial, result: RunResult) -> dict[str, Any]:
    """Return the keys that describe the saved model."""
    assert best_trial.best_epoch is not None
    config = manifest.parameter_space.build_config(best_trial.params)
    return {
        "verdict": summarize_comparison(result, manifest.data.metric),
        "best": {
            "trial": best_trial.number,
            "config": config.model_dump(exclude=config.get_inactive_settings()),
            "epoch": best_trial.best_epoch.epoch,
            "networks": result.networks,
            "val": best_trial.best_epoch.val | result.val,
            "test": result.test,
        },
        "baselines": {name: {"test": baseline.test} for name, baseline in result.baselines.items()},
        **result.model_dump(
            include={"cv", "cv_by_new_role", "by_novelty", "by_new_role", "decision_thresholds", "learners", "folds"}
        ),
        "notes": result.notes,
        "finalists": [finalist.model_dump() for finalist in result.finalists],
    }


def describe_first_error(run: Run, trial_log: TrialLog) -> str:
    if failed := next((trial for trial in trial_log.trials if trial.status == "failed"), None):
        trace = run.path / f"error-trial-{failed.number}.txt"
        message = f"no trial succeeded. Trial {failed.number}: {failed.reason}"
        return f"{message}\nSee {trace}" if trace.exists() else message
    if any(trial.status for trial in trial_log.trials):
        return "every trial diverged in its first epoch. Try a smaller lr"
    return "no worker finished an epoch within the time budget"
