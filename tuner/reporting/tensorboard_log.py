"""TensorBoard's event files: a directory for each trial, each later training, and each set of final scores."""

import hashlib
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from graphtune.models.epochs import EpochResult
from graphtune.output_paths import STAGES
from graphtune.tuner.formatting import format_params
from graphtune.tuner.parameter_space import ParameterSpace
from graphtune.tuner.reporting import hparams_table
from graphtune.tuner.store.documents import RunResult
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.trial_log import ALL_ROWS_FOLD, Trial

EVENT_FILE = "events.out.tfevents.graphtune"


@dataclass
class _WriteState:
    """What the event file of a trial holds."""

    start_time: float  # changes when the trial is restarted
    result_count: int = 0
    best_epoch: EpochResult | None = None
    has_ended: bool = False


class TensorBoardLog:
    """A trial's file is rewritten from the trial log on its first write, so a resumed trial repeats no point.

    TensorBoard's `RecordWriter` writes it. Its `EventFileWriter` would name a new file at each start, and a reader
    that was following the replaced one then shows none of the new points.
    """

    def __init__(self, directory: Path, parameter_space: ParameterSpace, metric: str, repeat_count: int = 1) -> None:
        self.directory, self.metric, self.repeat_count = directory, metric, repeat_count
        self._run_path = directory.parent.resolve()
        self._table = hparams_table.HParamsTable(parameter_space, self._run_path.name, metric)
        self._experiment_summary = self._table.build_experiment_summary()
        self._states: dict[int, _WriteState] = {}

    def write_trial(self, trial: Trial) -> None:
        """Write the epochs and the status of `trial` that are not yet in its file."""
        if not trial.curve and trial.status != "failed":
            return
        state, events = self._states.get(trial.number), []
        is_first_write = state is None
        if state is None or state.start_time != _get_start_time(trial):
            state = self._states[trial.number] = _WriteState(_get_start_time(trial))
            events += self._build_start_events(trial, state.start_time)
        for index in range(state.result_count, len(trial.curve)):
            epoch, state.has_ended = trial.curve[index], False
            if not epoch.val:
                continue
            best_epoch = state.best_epoch or epoch
            if epoch is trial.best_epoch or epoch.is_new_best(best_epoch.get_signed_score(self.metric), self.metric):
                best_epoch = state.best_epoch = epoch
            scalars = _get_epoch_scalars(epoch) | {
                f"best/val_{self.metric}": best_epoch.val[self.metric],
                hparams_table.SCORE_TAG: best_epoch.val[self.metric],
                hparams_table.BEST_EPOCH_TAG: best_epoch.epoch,
                hparams_table.EPOCH_COUNT_TAG: epoch.epoch,
            }
            events.append(_create_scalar_event(trial.timestamps[index], scalars, epoch.epoch))
        state.result_count = len(trial.curve)
        if trial.status and not state.has_ended:
            state.has_ended = True
            events += _build_end_events(trial)
        if events:
            _write_events(self.directory / f"trial_{trial.number:03}", events, append=not is_first_write)

    def _build_start_events(self, trial: Trial, start_time: float) -> list[Any]:
        group_name = ""
        if self.repeat_count > 1:
            # Two runs under one --logdir may have the same name and the same params.
            digest = hashlib.sha256(repr((str(self._run_path), trial.point_key)).encode()).hexdigest()[:8]
            group_name = f"{self._run_path.name}: {format_params(trial.params)} ({digest})"
        return [
            *_build_header_events(start_time),
            Event(wall_time=start_time, summary=self._experiment_summary),
            Event(wall_time=start_time, summary=self._table.build_start_summary(trial.params, group_name, start_time)),
            _create_scalar_event(start_time, {hparams_table.COMPLETED_TAG: 0}),
        ]


def write_tensorboard_files(run: Run) -> None:
    """Rewrite `tensorboard/` from the trial logs of `run` and, if it has a model, from its final scores."""
    directory, manifest, trial_log = run.path / "tensorboard", run.read_manifest(), run.read_trial_log()
    tensorboard_log = TensorBoardLog(directory, manifest.parameter_space, trial_log.metric, manifest.repeats)
    for trial in trial_log.trials:
        tensorboard_log.write_trial(trial)
    events_by_name = dict(_generate_stage_events(run))
    if run.has_document("assessment"):
        events_by_name.update(_generate_score_events(run.read_result()))
    for name, events in events_by_name.items():
        _write_events(directory / name, events, append=False)
    for path in list(directory.glob(f"*/*/{EVENT_FILE}")):
        if path.parent.relative_to(directory).as_posix() not in events_by_name:
            path.unlink()


def _generate_stage_events(run: Run) -> Iterator[tuple[str, list[Any]]]:
    """Yield the directory name and the events of each training after the search.

    Tags begin with the stage's name, because these trainings are not all scored on the trials' validation rows.
    """
    for stage in STAGES:
        for trial in run.read_stage_log(stage).trials:
            events = _build_header_events(_get_start_time(trial))
            for epoch, timestamp in zip(trial.curve, trial.timestamps, strict=True):
                scalars = {
                    f"{stage}/{tag}": value
                    for tag, value in _get_epoch_scalars(epoch).items()
                    if not (tag.startswith("val/") and trial.params.get("fold") == ALL_ROWS_FOLD)  # no held-out rows
                }
                events.append(_create_scalar_event(timestamp, scalars, epoch.epoch))
            labels = [str(trial.params[name]) for name in ("learner", "baseline") if name in trial.params]
            labels += [f"{name}_{trial.params[name]}" for name in ("trial", "fold") if trial.params.get(name, -1) != -1]
            if trial.curve:
                yield f"{stage}/{trial.number:03}_{_to_directory_name('_'.join(labels))}", events


def _generate_score_events(result: RunResult) -> Iterator[tuple[str, list[Any]]]:
    """Yield the directory name and the events of the saved model, each of its learners, and each baseline."""
    scores = {"model": (result.test, result.cv)}
    scores |= {f"learner_{name}": (learner.test, learner.cv) for name, learner in result.learners.items()}
    scores |= {f"baseline_{name}": (baseline.test, {}) for name, baseline in result.baselines.items()}
    timestamp = time.time()
    for name, (test_scores, cv_scores) in scores.items():
        scalars = {f"test/{metric}": value for metric, value in test_scores.items()}
        for novelty, novelty_scores in cv_scores.items():
            scalars |= {f"cv/{novelty}/{metric}": value for metric, value in novelty_scores.items() if metric != "rows"}
        events = [*_build_header_events(timestamp), _create_scalar_event(timestamp, scalars)]
        yield f"scores/{_to_directory_name(name)}", events


def _get_start_time(trial: Trial) -> float:
    return trial.timestamps[0] - trial.curve[0].seconds if trial.curve else 0


def _get_epoch_scalars(epoch: EpochResult) -> dict[str, float]:
    scalars = {f"train/{name}": value for name, value in (epoch.train | {"lr": epoch.lr}).items()}
    return scalars | {f"val/{name}": value for name, value in epoch.val.items()}


def _build_header_events(start_time: float) -> list[Any]:
    """A second `SessionLog.START` in a file makes TensorBoard discard the points before it."""
    return [
        Event(wall_time=start_time, file_version="brain.Event:2"),
        Event(wall_time=start_time, session_log=SessionLog(status=SessionLog.START)),
    ]


def _build_end_events(trial: Trial) -> list[Any]:
    """TensorBoard keeps a trial's first status, and a pruned trial may complete later, so a scalar tells them apart."""
    end_time = trial.timestamps[-1] if trial.curve else 0
    end_summary = hparams_table.build_end_summary(trial.status in ("diverged", "failed"), end_time)
    return [
        _create_scalar_event(end_time, {hparams_table.COMPLETED_TAG: trial.status == "completed"}, trial.epoch_count),
        Event(wall_time=end_time, step=trial.epoch_count, summary=end_summary),
    ]


def _create_scalar_event(timestamp: float, scalars: Mapping[str, float], step: int = 0) -> Any:
    values = [Summary.Value(tag=tag, simple_value=float(value)) for tag, value in scalars.items()]
    return Event(wall_time=timestamp, step=step, summary=Summary(value=values))


def _to_directory_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)


def _write_events(directory: Path, events: Iterable[Any], append: bool) -> None:
    """Write in place, because a running TensorBoard does not reopen a file that was replaced."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / EVENT_FILE
    if path.is_symlink():  # a run from someone else must not redirect the write
        path.unlink()
    with path.open("ab" if append else "wb") as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(event.SerializeToString())
