"""Controls a job on the head: `python -m graphtune.tuner.cluster.head ACTION LINE_OFFSET`, in its code directory."""

import json
import shlex
import shutil
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

RUN_DIRECTORY, MODEL_DIRECTORY = "graphtune-run", "graphtune-model"  # in the job directory
STOP_TIMEOUT_SECONDS = 600  # for a stopped search to save its best model


@dataclass(frozen=True)
class JobState:
    status: str | None
    exit_code: int | None
    has_run: bool
    lines: list[str]  # of the command's output, from `line_offset` on

    @property
    def is_running(self) -> bool:
        return self.status in ("PENDING", "RUNNING")


def execute_action(action: str, line_offset: int, job_directory: Path) -> JobState:
    from ray.job_submission import JobSubmissionClient

    client = JobSubmissionClient()
    job_id_path, log_path = job_directory / "job-id", job_directory / "output.log"
    if action == "start":
        log_path.write_text("")
        shutil.rmtree(job_directory / MODEL_DIRECTORY, ignore_errors=True)
        command = shlex.join(
            [sys.executable, "-um", "graphtune", *json.loads((job_directory / "arguments.json").read_text())]
        )
        variables = {
            "GRAPHTUNE_DATA": str(job_directory / "data"),
            "RAY_JOB_STOP_SIGNAL": "SIGINT",
            "RAY_JOB_STOP_WAIT_TIME_S": str(STOP_TIMEOUT_SECONDS),
        }
        job = client.submit_job(
            entrypoint=f"cd {shlex.quote(str(job_directory))} && exec {command} >{log_path.name} 2>&1",
            runtime_env={"working_dir": str(job_directory / "code"), "env_vars": variables},
        )
        job_id_path.write_text(job)
    jobs_by_id = {job.submission_id: job for job in client.list_jobs()}
    job_details = jobs_by_id.get(job_id_path.read_text()) if job_id_path.exists() else None
    if action == "stop" and job_details:
        client.stop_job(job_id_path.read_text())
    has_run = (job_directory / RUN_DIRECTORY / "run.json").exists()
    if job_details is None:
        return JobState(None, None, has_run, [])
    lines = log_path.read_text(errors="replace").split("\n")[line_offset:-1]
    return JobState(job_details.status.value, job_details.driver_exit_code, has_run, lines)


if __name__ == "__main__":
    print(json.dumps(asdict(execute_action(sys.argv[1], int(sys.argv[2]), Path.cwd().parent))))
