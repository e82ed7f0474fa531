"""Starts Ray on this machine, with retries."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import psutil
import ray

from graphtune.errors import RunError
from graphtune.tuner.cluster.watchdog import run_watchdog

MAX_START_ATTEMPTS = 3


def start_local_ray(print_message: Callable[[str], None], **init_options: Any) -> AbstractContextManager[None]:
    """Call `ray.init` with `init_options`, and return a context manager that kills Ray's processes on exit."""
    existing_children = set(psutil.Process().children())

    def create_watchdog() -> AbstractContextManager[None]:
        # Another thread may start processes meanwhile. Only Ray's lead process groups of their own.
        new_pids = [child.pid for child in set(psutil.Process().children()) - existing_children]
        return run_watchdog([pid for pid in new_pids if _is_group_leader(pid)])

    for attempt_count in range(1, MAX_START_ATTEMPTS + 1):
        try:
            ray.init("local", include_dashboard=False, **init_options)
        except Exception as error:  # Ray raises a bare `Exception` on a timeout
            with create_watchdog():  # `ray.shutdown` does not track the processes of a failed start
                ray.shutdown()
            if "timed out" not in str(error).lower():
                raise
            if attempt_count == MAX_START_ATTEMPTS:
                raise RunError(
                    f"Ray timed out during startup in all {MAX_START_ATTEMPTS} attempts. "
                    "Reduce this machine's CPU or memory load, and run the same command to resume"
                ) from error
            print_message(f"Ray timed out during startup. Starting attempt {attempt_count + 1} of {MAX_START_ATTEMPTS}")
        else:
            break
    return create_watchdog()


def _is_group_leader(pid: int) -> bool:
    with suppress(ProcessLookupError):
        return os.getpgid(pid) == pid
    return False
