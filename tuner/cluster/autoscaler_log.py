"""Reads node failures from the autoscaler's log files on the head.

Ray's status API omits both a failed setup and the provider's error message.
"""

import re
from pathlib import Path

from graphtune.tuner.cluster.launch_monitor import NodeFailures

LAUNCH_ERROR_PATTERN = re.compile(r"Failed to launch \d+ nodes of type (\S+: .+)")
SETUP_FAILURE_PATTERN = re.compile(r"->RAY_INSTALL_FAILED")
ERROR_LINE_PATTERN = re.compile(r"^E: |error\b|fatal|not found|denied|timed out|no space", re.IGNORECASE)
CONTROL_SEQUENCE_PATTERN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
MAX_OUTPUT_LINES = 8


class AutoscalerLog:
    """Ignores what was logged before its construction, so that a past failure does not stop a resumed search."""

    def __init__(self, log_directory: Path) -> None:
        self._event_path = log_directory / "monitor.log"
        self._output_paths = [log_directory / "monitor.out", log_directory / "monitor.err"]  # of the setup commands
        self._offsets = {path: _get_file_size(path) for path in (self._event_path, *self._output_paths)}

    def read_failures(self) -> NodeFailures:
        """Return the failures that were logged since the previous call."""
        events = self._read_new_text(self._event_path)
        setup_error = self._read_setup_error() if SETUP_FAILURE_PATTERN.search(events) else None
        return NodeFailures(LAUNCH_ERROR_PATTERN.findall(events), setup_error)

    def _read_setup_error(self) -> str:
        """Select lines by `ERROR_LINE_PATTERN`, because the output of all workers is interleaved."""
        excerpt: list[str] = []
        for path in self._output_paths:
            text = CONTROL_SEQUENCE_PATTERN.sub("", self._read_new_text(path))
            lines = [line.strip() for line in text.splitlines() if line.strip()]
            selected_lines = list(filter(ERROR_LINE_PATTERN.search, lines)) or lines
            excerpt += dict.fromkeys(selected_lines[-MAX_OUTPUT_LINES:])
        excerpt.append(f"(The full output is in {self._event_path.with_suffix('.*')} on the head.)")
        return "\n".join(f"  {line}" for line in excerpt)

    def _read_new_text(self, path: Path) -> str:
        """Return the complete lines that were appended to `path` since the previous read."""
        file_size = _get_file_size(path)
        if file_size < self._offsets[path]:  # the log was rotated
            self._offsets[path] = 0
        if not file_size:
            return ""
        with path.open("rb") as file:
            file.seek(self._offsets[path])
            content = file.read()
        content = content[: content.rfind(b"\n") + 1]
        self._offsets[path] += len(content)
        return content.decode(errors="replace")


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
