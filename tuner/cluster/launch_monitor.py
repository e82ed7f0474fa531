"""Reports the nodes that the autoscaler fails to launch or to set up, and stops the search when necessary."""

from collections.abc import Callable
from dataclasses import dataclass, field

from graphtune.errors import RunError

POLL_INTERVAL_SECONDS = 15
LAUNCH_TIMEOUT_SECONDS = 1800
RESUME_ADVICE = "run the same command to resume. The head runs until `ray down`"


@dataclass(frozen=True)
class NodeFailures:
    launch_errors: list[str] = field(default_factory=list)  # the provider's messages, oldest first
    setup_error: str | None = None  # the output of a worker's failed setup commands


class NodeLaunchMonitor:
    """Polls `get_failures`. If it reports no error, there is no timeout: a request for nodes may be queued."""

    def __init__(self, get_failures: Callable[[], NodeFailures], print_message: Callable[[str], None]) -> None:
        self._get_failures, self._print_message = get_failures, print_message
        self._seconds_without_workers = 0.0
        self._seconds_until_poll = 0.0
        self._printed_errors: set[str] = set()

    def check_nodes(self, elapsed_seconds: float, has_workers: bool) -> None:
        """Raise `RunError` if a worker's setup failed, or if launches fail for `LAUNCH_TIMEOUT_SECONDS`.

        `elapsed_seconds` is the time since the previous call.
        """
        self._seconds_without_workers = 0.0 if has_workers else self._seconds_without_workers + elapsed_seconds
        self._seconds_until_poll -= elapsed_seconds
        if self._seconds_until_poll > 0:
            return
        self._seconds_until_poll = POLL_INTERVAL_SECONDS
        failures = self._get_failures()
        if failures.setup_error:
            # The autoscaler replaces such a worker, at a cost, for as long as any trial is pending.
            raise RunError(
                f"a worker node's setup failed:\n{failures.setup_error}\n"
                f"Correct setup_commands in the cluster file, repeat `ray up`, and {RESUME_ADVICE}"
            )
        for error in failures.launch_errors:
            if error not in self._printed_errors:
                self._printed_errors.add(error)
                self._print_message(f"A node did not start: {error}")
        if failures.launch_errors and self._seconds_without_workers >= LAUNCH_TIMEOUT_SECONDS:
            raise RunError(
                f"no node has started in {LAUNCH_TIMEOUT_SECONDS // 60} minutes: {failures.launch_errors[-1]}\n"
                f"Check your quota and the cluster file's InstanceType, and {RESUME_ADVICE}"
            )
