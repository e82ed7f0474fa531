"""Searches as separate processes, which tests may watch and kill."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

PROJECT_ROOT = Path(__file__).parents[2]
UNBLENDED_SPACE = Path(__file__).with_name("unblended.yaml")
TINY_MODEL_FLAGS = ["--set", "dim=4", "--set", "head_dim=16", "--set", "fragments=64", "--preset", "quick"]


class SearchProcess:
    """`python tuner/run.py` on a table. Every process that it starts inherits a marker in its environment."""

    def __init__(self, table, out, *flags, space=UNBLENDED_SPACE, sizes=TINY_MODEL_FLAGS, env=None):
        self.out, self.marker = out, uuid.uuid4().hex
        self.log_path = out.with_name(f"{out.name}-{self.marker}.log")
        command = [sys.executable, PROJECT_ROOT / "tuner" / "run.py", "--space", space, "--data", table, "--out", out]
        command += [*sizes, *flags]
        with self.log_path.open("w") as log:
            self.driver = subprocess.Popen(
                list(map(str, command)),
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=table.parent,
                env=os.environ | {"GRAPHTUNE_TEST_MARK": self.marker, "PYTHONUNBUFFERED": "1"} | (env or {}),
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.list_processes():
            with suppress(psutil.Error):
                process.kill()
        self.driver.wait()

    def list_processes(self):
        return find_marked_processes(self.marker)

    def wait_for_exit(self, status=0):
        assert self.driver.wait(300) == status, self.log_path.read_text()
        return self.log_path.read_text()

    def wait_until(self, condition):
        wait_until(lambda: condition(read_log_records(self.out)) or self.driver.poll() is not None)
        assert self.driver.poll() is None, self.log_path.read_text()


def find_marked_processes(marker):
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("GRAPHTUNE_TEST_MARK") == marker and process.status() != psutil.STATUS_ZOMBIE:
                processes += [process, *process.children(recursive=True)]  # a worker's title overwrites its environment
    return list(set(processes))


def read_log_records(out):
    path = out / "ledger.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def filter_events(records, event_name):
    return [record for record in records if record["event"] == event_name]


def read_curves(out):
    """Per trial, what it reported, without the timings."""
    curves = {}
    for record in filter_events(read_log_records(out), "epoch"):
        curves.setdefault(record["trial"], []).append(record["report"] | {"seconds": None, "val_seconds": None})
    return curves


def filter_running(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def wait_until(condition, timeout_seconds=240):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result
