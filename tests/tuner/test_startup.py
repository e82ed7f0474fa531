"""Ray's startup on this machine: retries, the workers' priority and the SIGTERM handler."""

import os
import signal
import subprocess
from unittest.mock import Mock

import psutil
import pytest

import graphtune
from graphtune.errors import RunError
from graphtune.tuner.cluster.startup import start_local_ray
from graphtune.tuner.store.run_directory import Run
from tests.samples import write_csv
from tests.tuner.processes import SearchProcess, filter_events

TIMEOUT_ERROR = Exception("The current node timed out during startup.")


def test_a_startup_timeout_is_retried_after_killing_the_failed_attempts_processes(monkeypatch):
    processes, messages = [], []

    def start_node(*args, **kwargs):
        processes.append(subprocess.Popen(["sleep", "60"], process_group=0))
        if len(processes) == 1:
            raise TIMEOUT_ERROR

    monkeypatch.setattr("ray.init", start_node)
    monkeypatch.setattr("ray.shutdown", Mock())
    with start_local_ray(messages.append):
        assert processes[0].wait(30) == -9
        assert processes[1].poll() is None
    assert processes[1].wait(30) == -9
    assert messages == ["Ray timed out during startup. Starting attempt 2 of 3"]


@pytest.mark.parametrize(
    ("error", "expected_type", "expected_attempts"), [(TIMEOUT_ERROR, RunError, 3), (ValueError("bad"), ValueError, 1)]
)
def test_only_a_timeout_is_retried_and_at_most_three_times(monkeypatch, error, expected_type, expected_attempts):
    monkeypatch.setattr("ray.init", init := Mock(side_effect=error))
    monkeypatch.setattr("ray.shutdown", Mock())
    with pytest.raises(expected_type):
        start_local_ray(print)
    assert init.call_count == expected_attempts


def test_sigterm_saves_a_model_and_workers_have_the_drivers_niceness(tmp_path):
    with SearchProcess(
        write_csv(tmp_path / "t.csv"), tmp_path / "run", "--trials", 140, "--max-concurrent", 1
    ) as search:
        search.wait_until(lambda records: filter_events(records, "epoch"))
        worker_niceness = {
            process.nice() for process in search.list_processes() if process.name().startswith("ray::Implicit")
        }
        os.killpg(search.driver.pid, signal.SIGTERM)
        search.wait_for_exit(130)
    assert worker_niceness == {psutil.Process().nice()}
    assert Run(search.out).summary["status"] == "interrupted"
    assert len(graphtune.load(search.out).predict([("CCO", "O")])) == 1
