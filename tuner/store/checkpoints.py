"""The weights and checkpoints of one stage's trials."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, deserialize

from graphtune.errors import RunError
from graphtune.storage import write_bytes
from graphtune.tuner.store.trial_log import Trial

LIGHTGBM_START, LIGHTGBM_END = b"tree\n", b"\nend of parameters\n"  # all other weights are safetensors


class CheckpointStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()

    def save_weights(self, epoch: int, weights: Mapping[int, bytes]) -> None:
        """The keys of `weights` are trial numbers."""
        for trial_number, content in weights.items():
            write_bytes(self.get_weights_path(trial_number, epoch), content)

    def save_checkpoints(self, checkpoints: Mapping[int, bytes]) -> None:
        for trial_number, content in checkpoints.items():
            write_bytes(self._get_checkpoint_path(trial_number), content)

    def load_weights(self, trial: Trial) -> bytes:
        """Return the weights of the best epoch of `trial`."""
        assert trial.best_epoch is not None
        path = self.get_weights_path(trial.number, trial.best_epoch.epoch)
        try:
            weights = path.read_bytes()
            if not (weights.startswith(LIGHTGBM_START) and LIGHTGBM_END in weights and weights.endswith(b"\n")):
                deserialize(weights)
        except (FileNotFoundError, SafetensorError) as error:
            raise RunError(
                f"{path} is missing or damaged, so no model can be built. Restore it, or search with another --out"
            ) from error
        return weights

    def load_checkpoint(self, trial_number: int) -> bytes | None:
        path = self._get_checkpoint_path(trial_number)
        return path.read_bytes() if path.exists() else None

    def has_weights(self, trial: Trial) -> bool:
        return trial.best_epoch is not None and self.get_weights_path(trial.number, trial.best_epoch.epoch).exists()

    def has_lost_weights(self, trial: Trial) -> bool:
        return trial.best_epoch is not None and not self.has_weights(trial)

    def is_usable(self, trial: Trial) -> bool:
        """Whether `trial` completed and its weights are intact."""
        with suppress(RunError):
            return trial.status == "completed" and bool(self.load_weights(trial))
        return False

    def needs_retraining(self, trial: Trial) -> bool:
        """Whether `trial`, which must run to completion, was stopped early or has lost its weights."""
        return trial.status not in ("diverged", "failed") and not self.is_usable(trial)

    def delete_weights(self, trial_number: int, epoch: int) -> None:
        self.get_weights_path(trial_number, epoch).unlink(missing_ok=True)

    def delete_checkpoint(self, trial_number: int) -> None:
        self._get_checkpoint_path(trial_number).unlink(missing_ok=True)

    def delete_unused_files(self, retained_trials: Iterable[Trial]) -> None:
        """Keep the best weights of each of `retained_trials`, and all files of those that are unfinished."""
        trials = {trial.number: trial for trial in retained_trials}
        weights = {
            self.get_weights_path(number, trial.best_epoch.epoch)
            for number, trial in trials.items()
            if trial.best_epoch
        }
        for path in self.directory.glob("trial-*"):
            trial = trials.get(int(path.name.split("-")[1]))
            if path not in weights and not (trial and trial.is_resumable):
                path.unlink(missing_ok=True)

    def get_weights_path(self, trial_number: int, epoch: int) -> Path:
        return self.directory / f"trial-{trial_number}-epoch-{epoch}.safetensors"

    def _get_checkpoint_path(self, trial_number: int) -> Path:
        return self.directory / f"trial-{trial_number}-checkpoint.safetensors"
