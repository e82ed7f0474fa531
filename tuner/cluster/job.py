"""The client of a command that runs as a Ray job on the head."""

import json
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from graphtune.errors import InputError, RunError
from graphtune.tuner.cluster.head import RUN_DIRECTORY, JobState
from graphtune.tuner.cluster.launcher import ClusterLauncher
from graphtune.tuner.cluster.runtime import stage_code
from graphtune.tuner.reporting.progress import ProgressReporter
from graphtune.tuner.store.run_directory import Run

POLL_INTERVAL_SECONDS = 3
CONNECTION_TIMEOUT_SECONDS = 300  # the client then exits; the job continues


class RemoteJob:
    """Subclasses define the files to upload and download. The same `job_id` reattaches to the same job."""

    def __init__(self, run: Run, job_id: int, launcher: ClusterLauncher, reporter: ProgressReporter) -> None:
        self.run, self.launcher, self.reporter = run, launcher, reporter
        self.remote_directory = f"graphtune-job-{job_id:012x}"  # in the head's home
        self._printed_line_count = 0

    def stage_files(self, staging_directory: Path) -> list[str]:
        """Write the command's input files to `staging_directory`, and return its arguments."""
        raise NotImplementedError

    def sync_progress(self) -> None:
        """Download intermediate results while the job runs."""

    def fetch_results(self, state: JobState) -> None:
        """Download the results of the job, which has ended in `state`."""
        raise NotImplementedError

    def translate_paths(self, line: str) -> str:
        return line.replace(RUN_DIRECTORY, str(self.run.path))

    def run_to_completion(self) -> None:
        self._start_job()
        try:
            state = self._poll_until_finished()
        except KeyboardInterrupt:
            self.reporter.print_message("Stopping the job. Press Ctrl-C again to leave without waiting for its files.")
            self._send_action("stop")
            state = self._poll_until_finished()
        self.fetch_results(state)
        if state.status == "STOPPED" or state.exit_code == 130:
            raise KeyboardInterrupt
        if state.status != "SUCCEEDED":
            raise (InputError if state.exit_code == 2 else RunError)("the job failed on the cluster, as shown above")

    def _send_action(self, action: str) -> JobState:
        command = f"python -m graphtune.tuner.cluster.head {action} {self._printed_line_count}"
        output = self.launcher.execute_command(f"cd ~/{self.remote_directory}/code && {command}")
        return JobState(**json.loads(next(line for line in reversed(output.splitlines()) if line.startswith("{"))))

    def _start_job(self) -> None:
        self.reporter.print_message(f"Sending the code and data to the head of {self.launcher.config_path}")
        with tempfile.TemporaryDirectory() as staging_directory:
            stage_code(Path(staging_directory, "code"))
            Path(staging_directory, "arguments.json").write_text(json.dumps(self.stage_files(Path(staging_directory))))
            self.launcher.upload_directory(Path(staging_directory), self.remote_directory)
        state = self._send_action("poll")
        if state.is_running:
            self.reporter.print_message(
                "Reattaching to the job that is running there, with the options it was started with"
            )
            return
        if self.run.has_document("run") and not state.has_run:
            self.launcher.upload_directory(self.run.path, f"{self.remote_directory}/{RUN_DIRECTORY}")
        self._send_action("start")
        self.reporter.print_message(
            "The job continues if this machine disconnects; the same command reattaches. Ctrl-C stops it."
        )

    def _poll_until_finished(self) -> JobState:
        last_response_time = time.monotonic()
        while True:
            try:
                state = self._send_action("poll")
            except RunError:
                if time.monotonic() - last_response_time > CONNECTION_TIMEOUT_SECONDS:
                    raise
            else:
                last_response_time = time.monotonic()
                if state.lines:
                    self.reporter.print_message(*map(self.translate_paths, state.lines))
                    self._printed_line_count += len(state.lines)
                if not state.is_running:
                    return state
                if state.has_run:
                    with suppress(RunError):  # the job may delete a file during rsync; the next poll retries
                        self.sync_progress()
            time.sleep(POLL_INTERVAL_SECONDS)
