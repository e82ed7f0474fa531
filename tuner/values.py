"""Normalises option values."""

from typing import Any


def to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
