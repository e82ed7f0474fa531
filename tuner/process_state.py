"""Context managers that change process-wide state and restore it on exit."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def suppress_logging(library: str) -> Iterator[None]:
    """A context or a decorator. The library must be imported already, since importing it sets its log level."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def patch_environment(changes: Mapping[str, str]) -> Iterator[None]:
    """Unlike `patch.dict`, this never empties `os.environ` under Ray's threads, nor undoes what others set."""
    previous_values = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes.keys() - previous_values.keys():
            os.environ.pop(name, None)
        os.environ.update(previous_values)
