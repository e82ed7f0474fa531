"""Reads the values of `--set`."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from graphtune.errors import InputError
from graphtune.search_spaces.schema import Range
from graphtune.tuner.values import to_list

_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*"
_RANGE_PATTERN = re.compile(rf"{_NUMBER}:{_NUMBER}(:\s*log\s*)?", re.IGNORECASE)


def get_learner_overrides(learner: str, settings: Mapping[str, Any], is_searched: bool = False) -> dict[str, Any]:
    """Return the `settings` whose keys begin with `learner` and a dot, with each `LOW:HIGH[:log]` as a `Range`.

    Keys with no dot belong to the learner that `is_searched`.
    """
    overrides = {key: value for key, value in settings.items() if is_searched and "." not in key}
    prefix = f"{learner}."
    overrides |= {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}
    return {name: _parse_range(name, value) for name, value in overrides.items()}


def _parse_range(name: str, value: Any) -> Any:
    values = to_list(value)
    if not any(re.match(f"{_NUMBER}:", str(item), re.IGNORECASE) for item in values):
        return value
    if len(values) != 1 or not (match := _RANGE_PATTERN.fullmatch(str(values[0]))):
        raise InputError(
            f"--set {name}={','.join(map(str, values))}: a range is LOW:HIGH or LOW:HIGH:log, with no other values"
        )
    low, high = (int(text) if text.lstrip("+-").isdigit() else float(text) for text in match.group(1, 2))
    try:
        return Range(low=low, high=high, log=bool(match[3]))
    except ValidationError as error:
        raise InputError(f"--set {name}={values[0]}: LOW must be below HIGH, and above 0 with :log") from error
