"""Reads and writes a run directory (docs/runs.md)."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, deserialize

from graphtune.datasets.io.output import write_table
from graphtune.datasets.shards import Shards
from graphtune.errors import InputError, UntrustedCodeError
from graphtune.output_paths import INITIAL_WEIGHTS_FILE, LOCK_FILE, STAGES
from graphtune.search_spaces.schema import (
    USER_NETWORK,
)
from graphtune.storage import read_json, remove_path, write_json
from graphtune.tuner.store.checkpoints import CheckpointStore
from graphtune.tuner.store.documents import (
    RunManifest,
    RunResult,
)
from graphtune.tuner.store.selection import get_retained_trial_numbers
from graphtune.tuner.store.trial_log import Trial, TrialLog

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT_VERSION = 1
MANIFEST_FORMAT_VERSION = 3  # of run.json


@dataclass(frozen=True)
class Run:
    """A search's results, as `graphtune.search` returns them."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def summary(self) -> dict[str, Any]:
        return {"format": FORMAT_VERSION, **self.read_document("summary")}

    @property
    def trials(self) -> DataFrame:
        """The rows of `trials.csv`, by the trials' numbers."""
        import pandas as pd

        return pd.read_csv(self.path / "trials.csv", index_col="trial")

    @property
    def learners(self) -> DataFrame:
        """A row per learner: its out-of-fold score and its weight for each novelty, and its test score."""
        import pandas as pd

        metric, rows = self._cached_manifest.data.metric, {}
        for name, learner_result in self.read_result().learners.items():
            rows[name] = {f"cv {novelty}": scores.get(metric) for novelty, scores in learner_result.cv.items()}
            rows[name] |= {f"weight {novelty}": weight for novelty, weight in learner_result.weights.items()}
            rows[name]["test"] = learner_result.test[metric]
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("learner")

    @property
    def checkpoints(self) -> CheckpointStore:
        return CheckpointStore(self.path / "checkpoints")

    def get_stage_checkpoints(self, stage: str) -> CheckpointStore:
        return CheckpointStore(self.path / stage / "checkpoints")

    def has_document(self, name: str) -> bool:
        return (self.path / f"{name}.json").exists()

    def read_document(self, name: str) -> dict[str, Any]:
        return read_json(self.path / f"{name}.json", _get_format_version(name))

    def write_document(self, name: str, content: dict[str, Any]) -> None:
        write_json(self.path / f"{name}.json", _get_format_version(name), content)

    def read_manifest(self) -> RunManifest:
        if not self.has_document("run"):
            raise InputError(f"{self.path} is not a run directory: it has no run.json")
        return self._parse_document("run", RunManifest, "Restore it from a copy, or search with another --out")

    def read_result(self) -> RunResult:
        if not self.has_document("assessment"):
            raise InputError(f"{self.path} has no model yet. Run its search command again to finish it")
        return self._parse_document("assessment", RunResult, "Run the search command again to rebuild it")

    def get_selected_trial(self, trial_log: TrialLog) -> Trial:
        """Return the trial of `trial_log` from which the model was saved."""
        number, epoch = self.read_result().of[:2]
        if number not in range(len(trial_log.trials)) or trial_log.trials[number].epoch_count < epoch:
            raise InputError(
                f"{trial_log.path} is truncated: it lacks epoch {epoch} of trial {number}, which the model was saved "
                "from. Run the search command again to repeat the lost trials"
            )
        return trial_log.trials[number]

    def get_trial(self, trial_number: int) -> Trial:
        """Return the trial that `--trial` names."""
        trials = self.read_trial_log().trials
        if trial_number not in range(len(trials)):
            raise InputError(f"--trial {trial_number}: {self.path} has the trials 0 to {len(trials) - 1}")
        return trials[trial_number]

    def is_complete(self) -> bool:
        """Whether `summary.json` has the status "complete". False if it is damaged, so that a search rebuilds it."""
        with suppress(InputError, LookupError):
            return bool(self.read_document("summary")["status"] == "complete")
        return False

    def get_finalized_trial(self, trial_log: TrialLog) -> Trial | None:
        """Return the best trial in `summary.json`, or None if `epochs_spent` differs from the trial logs."""
        with suppress(InputError, LookupError, TypeError):
            summary = self.read_document("summary")
            if summary["epochs_spent"] == self.count_trained_epochs(trial_log):
                return trial_log.trials[int(summary["best"]["trial"])]
        return None

    def count_trained_epochs(self, trial_log: TrialLog) -> int:
        return sum(trial.epoch_count for log in (trial_log, *map(self.read_stage_log, STAGES)) for trial in log.trials)

    def read_trial_log(self) -> TrialLog:
        return TrialLog(self.path / "ledger.jsonl", self._cached_manifest.data.metric)

    def read_stage_log(self, stage: str) -> TrialLog:
        return TrialLog(self.path / stage / "ledger.jsonl", self._cached_manifest.data.metric)

    def read_initial_weights(self) -> bytes | None:
        if not self._cached_manifest.init:
            return None
        try:
            deserialize(content := (self.path / INITIAL_WEIGHTS_FILE).read_bytes())
        except (FileNotFoundError, SafetensorError) as error:
            raise InputError(
                f"{self.path / INITIAL_WEIGHTS_FILE} is missing or damaged. Run that search command again to rebuild it"
            ) from error
        return content

    def read_shards(self) -> Shards:
        return Shards.from_directory(self.path / "shards")

    def require_same_search(self, requested_manifest: RunManifest) -> None:
        """Raise `InputError` unless the directory is empty or its manifest matches `requested_manifest`."""
        if not self.has_document("run"):
            self.require_empty_directory()
        elif differences := self.read_manifest().list_differences(requested_manifest):
            raise InputError(
                f"{self.path} holds a search with different {', '.join(differences)}. Choose another --out"
            )

    def require_trust(self, trust_code: bool, training: bool) -> None:
        """Raise unless `trust_code` is set, if the run names a family to import or a custom network for `training`."""
        family_name = self._cached_manifest.family
        if not trust_code and (":" in family_name or (training and family_name == USER_NETWORK)):
            raise UntrustedCodeError(f"the run in {self.path} uses custom code")

    def require_empty_directory(self) -> None:
        if self.path.is_file() or (
            self.path.exists() and any(not entry.name.startswith(".") for entry in self.path.iterdir())
        ):
            raise InputError(f"{self.path} exists and is not a run directory. Choose another --out")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / LOCK_FILE).acquire(timeout=0)
        except Timeout as error:
            raise InputError(
                f"another graphtune is working in {self.path}. Wait for it, or choose another --out"
            ) from error
        with lock:
            for partial_path in list(self.path.rglob(".part-*")):
                remove_path(partial_path)
            yield

    def delete_unused_checkpoints(self, trial_log: TrialLog) -> None:
        """Update `trials.csv`, and delete the weights of the trials that can no longer be selected."""
        self.write_trials(trial_log)
        self.checkpoints.delete_unused_files(self.get_retained_trials(trial_log))

    def sort_trials_for_selection(self, trial_log: TrialLog) -> list[Trial]:
        """Return the trials in tie-breaking order: those whose weights exist come first."""
        checkpoints = self.checkpoints
        return sorted(trial_log.trials, key=lambda trial: not checkpoints.has_weights(trial))

    def get_retained_trials(self, trial_log: TrialLog) -> list[Trial]:
        """Return the trials from which a model may still be built."""
        numbers = get_retained_trial_numbers(
            self.sort_trials_for_selection(trial_log),
            self._cached_manifest.finals.top if self._cached_manifest.finals else 0,
        )
        finalized_trial = self.get_finalized_trial(trial_log)
        return [trial for trial in trial_log.trials if trial.number in numbers or trial is finalized_trial]

    def _parse_document[Record: BaseModel](self, name: str, record_class: type[Record], advice: str) -> Record:
        try:
            return record_class.model_validate(self.read_document(name))
        except ValidationError as error:
            first_error = error.errors()[0]
            location = ".".join(map(str, first_error["loc"]))
            raise InputError(
                f"{self.path / name}.json is damaged: {location}: {first_error['msg']}. {advice}"
            ) from error
        except InputError as error:
            if error.__cause__ is None:  # a newer format, for which the message has its own advice
                raise
            raise InputError(f"{error}. {advice}") from error

    @cached_property
    def _cached_manifest(self) -> RunManifest:
        """Use only for the fields that resuming does not change."""
        return self.read_manifest()

    def write_trials(self, trial_log: TrialLog) -> None:
        """Write `trials.csv`."""
        columns = self._cached_manifest.parameter_space.param_names
        metrics = list(
            next((trial.best_epoch.val for trial in trial_log.trials if trial.best_epoch), {trial_log.metric: 0})
        )
        header = ["trial", "status", "epochs", "best_epoch", *(f"val_{name}" for name in metrics), "seconds", "node"]
        seed = self._cached_manifest.seed
        rows = (
            [
                *(trial.number, trial.status, trial.epoch_count, trial.best_epoch and trial.best_epoch.epoch),
                *(trial.best_epoch and trial.best_epoch.val.get(name) for name in metrics),
                *(round(trial.seconds, 2), trial.node, *map(trial.params.get, columns), trial.reason),
                seed + trial.repeat,
            ]
            for trial in trial_log.trials
            if trial.status
        )
        write_table(self.path / "trials.csv", [*header, *columns, "reason", "seed"], rows)


def _get_format_version(name: str) -> int:
    return MANIFEST_FORMAT_VERSION if name == "run" else FORMAT_VERSION
