"""Runs each measurement in a new process, with one thread by default, to isolate its time and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

SINGLE_THREAD_ENV = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
ALL_THREADS_ENV = dict.fromkeys(SINGLE_THREAD_ENV, "")


@dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    gigabytes: float
    output: str


def measure_process(*command: object, **variables: str) -> Measurement:
    """An empty value in `variables` removes the variable from the process's environment."""
    environment = {name: value for name, value in (os.environ | SINGLE_THREAD_ENV | variables).items() if value}
    with tempfile.TemporaryFile("w+") as log:
        start_time = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start_time, status
        log.seek(0)
        if status:
            raise RuntimeError(f"{command} failed:\n{log.read()[-2000:]}")
        memory = usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        return Measurement(seconds, usage.ru_utime + usage.ru_stime, memory, log.read())


def run_graphtune(*arguments: object, **variables: str) -> Measurement:
    return measure_process(sys.executable, "-m", "graphtune", *arguments, **variables)


def call_in_subprocess(function_path: str, *arguments: str) -> tuple[float, float]:
    """Return the result of the function at `function_path`, a "module:name", and the process's peak GB."""
    program = "import pkgutil, sys; print(pkgutil.resolve_name(sys.argv[1])(*sys.argv[2:]))"
    measurement = measure_process(sys.executable, "-c", program, function_path, *arguments)
    return json.loads(measurement.output.splitlines()[-1]), measurement.gigabytes
