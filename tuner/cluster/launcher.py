"""The head of a cluster, reached by Ray's cluster launcher. Only SSH is used, so no port is opened for it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import yaml

from graphtune.errors import InputError, RunError
from graphtune.tuner.cluster.runtime import NO_TELEMETRY_ENVIRONMENT


class ClusterLauncher:
    def __init__(self, config_path: Path) -> None:
        self.config_path = config_path
        try:
            self.config = dict(yaml.safe_load(config_path.read_bytes()))
        except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
            raise InputError(f"cannot read {config_path} as a cluster file: {' '.join(str(error).split())}") from error

    def execute_command(self, command: str) -> str:
        return self._run_ray_command("exec", [command])

    def upload_directory(self, local_path: Path, remote_path: str) -> None:
        self._run_ray_command("rsync-up", [f"{local_path.absolute()}/", f"~/{remote_path}/"])

    def download_path(self, remote_path: str, local_path: Path, exclude: Sequence[str] = ()) -> None:
        self._run_ray_command("rsync-down", [f"~/{remote_path}", f"{local_path.absolute()}/"], exclude)

    def _run_ray_command(self, subcommand: str, arguments: list[str], exclude: Sequence[str] = ()) -> str:
        # The file's own rsync rules are for its mounts, and would hide data and runs.
        rules = {"rsync_exclude": [".lock", ".remote", ".part-*", *exclude], "rsync_filter": [], "file_mounts": {}}
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            yaml.safe_dump(self.config | rules, file)
            result = subprocess.run(
                [sys.executable, "-m", "ray.scripts.scripts", subcommand, file.name, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                env=os.environ | NO_TELEMETRY_ENVIRONMENT,
            )
        if result.returncode:
            causes = [line.strip() for line in result.stdout.splitlines() if "Error" in line or "error" in line]
            cause = (causes or result.stdout.strip().splitlines() or ["no output"])[0][:300]
            raise RunError(
                f"`ray {subcommand}` failed: {cause}\nIs the cluster up? `ray up {self.config_path}` starts it"
            )
        return result.stdout
