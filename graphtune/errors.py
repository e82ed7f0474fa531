"""The errors that a command reports: bad input, or work that failed."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user's files or options cannot be used. The message says what, where and what to do."""


class UntrustedCodeError(InputError):
    """A stored model or run would execute code of its own, and the user has not allowed that."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}. If you trust that code, add --trust-code")


class RunError(RuntimeError):
    """The input was fine but the work could not be finished."""


def make_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> InputError:
    """Return the error for an unknown `name`, which suggests the closest of `known_names`."""
    choices = list(known_names)
    nearest = get_close_matches(name.lower(), choices, n=1, cutoff=0)
    hint = f' Did you mean "{nearest[0]}"? Known: {", ".join(choices)}' if nearest else ""
    return InputError(f"unknown {kind} {quote_text(name)}.{hint}")


def is_out_of_memory(error: Exception) -> bool:
    """CUDA, cuBLAS, cuDNN and torch's own allocators each raise another type, so the message decides."""
    return isinstance(error, MemoryError) or bool(re.search("out of memory|allocate memory|ALLOC.*_FAILED", str(error)))


def quote_text(text: str) -> str:
    """Return `text` in quotes, truncated to 60 characters, with spaces for non-printable characters."""
    flat = "".join(character if character.isprintable() else " " for character in text[:61])
    return f'"{flat[:57]}..."' if len(flat) > 60 else f'"{flat}"'
