"""Kills a private Ray when its driver exits. After `kill -9`, some of Ray's processes would run on for minutes."""

import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def run_watchdog(pids: list[int]) -> Iterator[None]:
    """Kill the processes in `pids` and their descendants when the block ends or this process exits."""
    command = [sys.executable, "-P", __file__, *map(str, pids)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True):
        yield


def _kill_on_driver_exit(pids: list[int]) -> None:
    processes = {process for process in psutil.process_iter() if process.pid in pids}
    has_driver_exited = False
    while not has_driver_exited:
        processes = {process for process in processes if process.is_running()}
        parent_pids = {process.pid for process in processes}
        # One pass over all processes. They come in the order of their ids, so a child usually follows its parent.
        for process in psutil.process_iter(["ppid"]):
            if process.info["ppid"] in parent_pids:
                processes.add(process)
                parent_pids.add(process.pid)
        has_driver_exited = bool(select.select([sys.stdin], [], [], 1)[0])  # the pipe closes with the driver
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _kill_on_driver_exit([int(pid) for pid in sys.argv[1:]])
