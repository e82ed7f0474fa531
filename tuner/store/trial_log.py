"""The append-only log of a stage, from which the state of its trials is rebuilt."""

import json
import math
import os
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from graphtune.errors import InputError
from graphtune.migrations import get_score_tolerance
from graphtune.models.epochs import EpochResult
from graphtune.search_spaces.schema import Params, ParamValue
from graphtune.storage import require_version

FORMAT_VERSION = 1
TIME_BUDGET_REASON = "time budget"
ALL_ROWS_FOLD = "all"  # the `fold` of a training that holds out no rows

PointKey = tuple[tuple[str, ParamValue], ...]
TrialStatus = Literal["completed", "pruned", "diverged", "failed"]


@dataclass
class Trial:
    number: int
    params: Params
    curve: list[EpochResult] = field(default_factory=list)
    timestamps: list[float] = field(default_factory=list)  # when each epoch of the curve was recorded
    best_epoch: EpochResult | None = None
    score: float = -math.inf  # of the best epoch; larger is better
    status: TrialStatus | None = None
    reason: str = ""
    node: str = ""
    resource_doublings: int = 0  # one for each out-of-memory failure
    repeat: int = 0  # under --repeats, which of its point's seeds it has

    @property
    def point_key(self) -> PointKey:
        """Equal for the repeats of a point."""
        return tuple(self.params.items())

    @property
    def is_resumable(self) -> bool:
        """Whether the trial is unfinished, or was stopped by the time budget."""
        return not self.status or self.reason == TIME_BUDGET_REASON

    @property
    def epoch_count(self) -> int:
        return self.curve[-1].epoch if self.curve else 0

    @property
    def seconds(self) -> float:
        return sum(epoch.seconds for epoch in self.curve)


class TrialLog:
    """A JSON Lines file. If `path` is None, the log is kept in memory only."""

    def __init__(self, path: Path | None, metric: str) -> None:
        self.path, self.metric = path, metric
        self.trials: list[Trial] = []
        self.recorded_seconds = 0.0  # summed over all invocations, up to the last record
        self._clock_origin: float | None = None
        content = path.read_bytes() if path and path.exists() else b""
        # A last line with no newline was cut off by a crash or a full disk. The next record overwrites it.
        self._valid_byte_count = content.rfind(b"\n") + 1
        for line_number, line in enumerate(content[: self._valid_byte_count].splitlines(), 1):
            try:
                self._apply_record(json.loads(line))
            except InputError:
                raise
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{path} line {line_number} is damaged. To resume from there, delete that line and all after it"
                ) from error

    @property
    def has_scored_trial(self) -> bool:
        return any(trial.best_epoch for trial in self.trials)

    def start_clock(self, start_time: float) -> None:
        """Count elapsed time from `start_time`, a value of `time.monotonic`, unless the clock is already running."""
        if self._clock_origin is None:
            self._clock_origin = start_time - self.recorded_seconds

    def exclude_time(self, seconds: float) -> None:
        """Subtract `seconds` from the elapsed time."""
        assert self._clock_origin is not None
        self._clock_origin += seconds

    def get_elapsed_seconds(self) -> float:
        return self.recorded_seconds if self._clock_origin is None else time.monotonic() - self._clock_origin

    def start_trial(self, params: Params, repeat: int = 0) -> Trial:
        self._append_record("start", trial=len(self.trials), point=params, repeat=repeat)
        return self.trials[-1]

    def restart_trial(self, trial: Trial) -> Trial:
        """Discard the results of `trial`, and return the new `Trial` that has its number."""
        self._append_record("start", trial=trial.number, point=trial.params, repeat=trial.repeat)
        return self.trials[trial.number]

    def record_epoch(self, trial: Trial, epoch: EpochResult, node: str, timestamp: float | None = None) -> None:
        self._append_record("epoch", trial=trial.number, node=node, time=timestamp or time.time(), report=asdict(epoch))

    def end_trial(self, trial: Trial, status: TrialStatus, reason: str) -> None:
        self._append_record("end", trial=trial.number, status=status, reason=reason)

    def reopen_trial(self, trial: Trial, reason: str, doublings: int = 0) -> None:
        self._append_record("reopen", trial=trial.number, reason=reason, doublings=trial.resource_doublings + doublings)

    def record_elapsed_time(self) -> None:
        self._append_record("tick")

    def _append_record(self, event: str, **content: Any) -> None:
        record = {"event": event, "seconds": round(self.get_elapsed_seconds(), 3), **content}
        if self.path:
            header = [] if self._valid_byte_count else [{"event": "header", "seconds": 0, "format": FORMAT_VERSION}]
            lines = "".join(json.dumps(entry) + "\n" for entry in (*header, record)).encode()
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.truncate(self._valid_byte_count)
                file.write(lines)
                file.flush()
                if event == "end":
                    os.fsync(file.fileno())
            self._valid_byte_count += len(lines)
        self._apply_record(record)

    def _apply_record(self, record: dict[str, Any]) -> None:
        self.recorded_seconds = float(record["seconds"])
        match record["event"]:
            case "header":
                require_version(self.path or Path(), record["format"], FORMAT_VERSION)
            case "start":
                self.trials[record["trial"] : record["trial"] + 1] = [
                    Trial(record["trial"], record["point"], repeat=record.get("repeat", 0))
                ]
            case "epoch":
                trial, epoch = self.trials[record["trial"]], EpochResult(**record["report"])
                trial.curve.append(epoch)
                trial.timestamps.append(record["time"])
                trial.node = record["node"]
                if epoch.is_new_best(trial.score - get_score_tolerance(epoch.val, epoch.end), self.metric):
                    trial.best_epoch, trial.score = epoch, epoch.get_signed_score(self.metric)
            case "end":
                trial = self.trials[record["trial"]]
                trial.status, trial.reason = record["status"], record["reason"]
            case "reopen":
                trial = self.trials[record["trial"]]
                trial.status, trial.reason, trial.resource_doublings = None, record["reason"], record["doublings"]
