"""Formats params, counts and durations for messages and reports."""

from graphtune.search_spaces.schema import Params, ParamValue


def format_value(value: ParamValue) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def format_params(params: Params) -> str:
    """Omit `source`, which is the text of a file."""
    return " ".join(f"{name}={format_value(value)}" for name, value in params.items() if name != "source")


def format_count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def format_duration(seconds: float) -> str:
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{remaining_seconds:02}s" if minutes else f"{remaining_seconds}s"
