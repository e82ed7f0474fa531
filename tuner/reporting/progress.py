"""What a user sees during a search: a live table on a terminal, plain lines elsewhere."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NoReturn

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from graphtune.models.evaluation.metrics import get_metric_direction
from graphtune.tuner.formatting import format_duration, format_params
from graphtune.tuner.search.trial_queue import TrialQueue
from graphtune.tuner.store.trial_log import ALL_ROWS_FOLD, Trial

TABLE_ROWS = 12
STATUS_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class ProgressFormat:
    """How the trials of a stage are shown."""

    noun: str
    max_epochs: int | None = None  # None if each trial has its own length and reports once
    is_time_limited: bool = False  # whether the time budget decides how many trials run


class ProgressReporter:
    def __init__(self, quiet: bool) -> None:
        self.console = Console(quiet=quiet, markup=False, highlight=False, emoji=False, force_jupyter=False)
        self._live: Live | None = None
        self._next_status_time = time.monotonic() + STATUS_INTERVAL_SECONDS
        self._was_waiting = False

    def print_message(self, *lines: str) -> None:
        self.console.print("\n".join(lines), soft_wrap=True)

    def print_fields(self, fields: Sequence[tuple[str, str]]) -> None:
        self.print_message(*(f"{label:<12}{text}" for label, text in fields))

    def raise_interrupt(self) -> NoReturn:
        self.print_message("Interrupted. Run the same command to resume.")
        raise KeyboardInterrupt

    def update_progress(
        self, queue: TrialQueue, progress_format: ProgressFormat, remaining_seconds: float, is_waiting: bool
    ) -> None:
        status = self._format_status(queue, progress_format, remaining_seconds, is_waiting)
        if self.console.is_terminal:
            if self._live is None:
                self._live = Live(console=self.console, auto_refresh=False, transient=True)
                self._live.start()
            total = max(queue.limit, len(queue.trials))
            progress = (
                queue.trial_log.get_elapsed_seconds()
                if progress_format.is_time_limited
                else total - queue.remaining_count
            )
            bar = ProgressBar(
                progress + max(remaining_seconds, 0) if progress_format.is_time_limited else total, progress, width=60
            )
            self._live.update(Group(self._build_table(queue, progress_format), bar, "", status), refresh=True)
        elif time.monotonic() >= self._next_status_time or (is_waiting and not self._was_waiting):
            self._next_status_time = time.monotonic() + STATUS_INTERVAL_SECONDS
            self.print_message(status)
        self._was_waiting = is_waiting

    def report_trial_end(self, trial: Trial, metric: str, progress_format: ProgressFormat) -> None:
        if not self.console.is_terminal or trial.status == "failed":
            score = (
                "trained on all rows"
                if trial.params.get("fold") == ALL_ROWS_FOLD
                else f"val {metric} {_format_best_score(trial, metric)}"
            )
            outcome = trial.reason if trial.status == "failed" else score
            status = f"{progress_format.noun} {trial.number} {trial.status}"
            if progress_format.max_epochs:
                status += f" at epoch {trial.epoch_count}"
            self.print_message(f"{status}: {outcome}  [{format_params(trial.params)}]")

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _build_table(self, queue: TrialQueue, progress_format: ProgressFormat) -> Table:
        metric = queue.trial_log.metric
        ended_trials = sorted((trial for trial in queue.trials if trial.status), key=lambda trial: -trial.score)
        table = Table(
            progress_format.noun, "status", "epoch", f"best {metric}", "settings", box=None, header_style="bold"
        )
        running = list(queue.running.values())[: TABLE_ROWS // 2]
        for trial in (*running, *ended_trials[: TABLE_ROWS - len(running)]):
            cells = (
                trial.status or "running",
                f"{trial.epoch_count}/{progress_format.max_epochs}" if progress_format.max_epochs else "",
                _format_best_score(trial, metric),
                format_params(trial.params),
            )
            table.add_row(str(trial.number), *cells, style={None: "cyan", "completed": ""}.get(trial.status, "dim"))
        return table

    def _format_status(
        self, queue: TrialQueue, progress_format: ProgressFormat, remaining_seconds: float, is_waiting: bool
    ) -> str:
        trials = queue.trials
        running_trials = list(queue.running.values())
        elapsed = queue.trial_log.get_elapsed_seconds()
        ended_trials = [trial for trial in trials if trial.status]
        state = (
            "waiting for nodes"
            if is_waiting
            else f"{len(running_trials)} running"
            if running_trials
            else "starting workers"
        )
        total = "" if progress_format.is_time_limited else f" of {len(ended_trials) + queue.remaining_count}"
        status = f"{len(ended_trials)}{total} {progress_format.noun}s ended, {state}, {format_duration(elapsed)} so far"
        if running_trials and progress_format.max_epochs and (epochs := sum(trial.epoch_count for trial in trials)):
            mean_epochs = fmean([progress_format.max_epochs / 2, *(trial.epoch_count for trial in ended_trials)])
            remaining_epochs = (queue.remaining_count - len(running_trials)) * mean_epochs + sum(
                max(mean_epochs, (trial.epoch_count + progress_format.max_epochs) / 2) - trial.epoch_count
                for trial in running_trials
            )
            estimated_seconds = remaining_epochs * sum(trial.seconds for trial in trials) / epochs / len(running_trials)
            status += f", about {format_duration(max(0, min(estimated_seconds, remaining_seconds)))} left"
        return status


def _format_best_score(trial: Trial, metric: str) -> str:
    return (
        f"{get_metric_direction(metric) * trial.score:.4g}"
        if trial.best_epoch and trial.params.get("fold") != ALL_ROWS_FOLD
        else "-"
    )
