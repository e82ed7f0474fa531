"""Run a scenario in new network, process and mount namespaces: it reaches nothing and leaves nothing."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.tuner.processes import PROJECT_ROOT

SET_INTERFACE_FLAGS, INTERFACE_UP = 0x8914, 0x1


def run_isolated(scenario, directory, timeout_seconds, **variables):
    """`scenario` is "module:function", and is called with `directory`."""
    unshare = ["unshare", *(["-r"] if os.geteuid() else []), "-n", "-p", "-m", "-u", "--kill-child", "--mount-proc"]
    if sys.platform != "linux" or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no namespaces")
    # With this file in its home, Ray probes no cloud metadata service.
    (home := directory / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    environment |= {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled"}
    # The shell is process 1, and reaps the orphans that kills leave.
    command = [*unshare, "sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-um", __name__, scenario, directory]
    assert (
        subprocess.run(command, cwd=PROJECT_ROOT, env=environment | variables, timeout=timeout_seconds).returncode == 0
    )


if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", INTERFACE_UP))
    # The test's cluster must not become the one that `--address auto` finds outside.
    (sessions := Path(tempfile.gettempdir(), "ray")).mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "none", sessions], check=True)
    resolve_name(sys.argv[1])(Path(sys.argv[2]))
