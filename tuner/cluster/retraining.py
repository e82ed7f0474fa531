"""`evaluate` and `refit` with `--cluster`: send a finished run to the head, and fetch what they write."""

import hashlib
from dataclasses import replace
from pathlib import Path

from graphtune.storage import stage_model_directory
from graphtune.tuner.cluster.head import MODEL_DIRECTORY, RUN_DIRECTORY, JobState
from graphtune.tuner.cluster.job import RemoteJob
from graphtune.tuner.cluster.launcher import ClusterLauncher
from graphtune.tuner.reporting.progress import ProgressReporter
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.store.run_directory import Run


class _RemoteRetraining(RemoteJob):
    def __init__(
        self,
        run: Run,
        command: list[str],
        trial_number: int | None,
        options: SearchOptions,
        trust_code: bool,
        reporter: ProgressReporter,
    ) -> None:
        # The head keeps its copy of the run, so a run with another model must be another job.
        job_id = hashlib.sha256(
            repr((command[0], trial_number, run.path.resolve(), run.read_result())).encode()
        ).hexdigest()[:12]
        super().__init__(run, int(job_id, 16), ClusterLauncher(Path(options.cluster or "")), reporter)
        _, _, *flags = replace(options, cluster=None, address="auto").to_arguments()  # without --space
        self.arguments = [*command, RUN_DIRECTORY, *flags]
        if trial_number is not None:
            self.arguments.append(f"--trial={trial_number}")
        if trust_code:
            self.arguments.append("--trust-code")

    def stage_files(self, staging_directory: Path) -> list[str]:
        return self.arguments


class RemoteEvaluation(_RemoteRetraining):
    def __init__(
        self,
        run: Run,
        repeats: int,
        trial_number: int | None,
        options: SearchOptions,
        trust_code: bool,
        reporter: ProgressReporter,
    ) -> None:
        super().__init__(run, ["evaluate", f"--repeats={repeats}"], trial_number, options, trust_code, reporter)

    def fetch_results(self, state: JobState) -> None:
        if state.status == "SUCCEEDED":
            for name in ("evaluation", "evaluation.json"):
                self.launcher.download_path(f"{self.remote_directory}/{RUN_DIRECTORY}/{name}", self.run.path)


class RemoteRefit(_RemoteRetraining):
    def __init__(
        self,
        run: Run,
        output_directory: Path,
        trial_number: int | None,
        options: SearchOptions,
        trust_code: bool,
        reporter: ProgressReporter,
    ) -> None:
        super().__init__(run, ["refit", f"--out={MODEL_DIRECTORY}"], trial_number, options, trust_code, reporter)
        self.output_directory = output_directory

    def translate_paths(self, line: str) -> str:
        return super().translate_paths(line).replace(MODEL_DIRECTORY, str(self.output_directory))

    def fetch_results(self, state: JobState) -> None:
        if state.status == "SUCCEEDED":
            with stage_model_directory(self.output_directory) as staging_directory:
                self.launcher.download_path(f"{self.remote_directory}/{MODEL_DIRECTORY}/", staging_directory)
