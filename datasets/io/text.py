"""Files as bytes and as lines of text."""

import gzip
import io
import zlib
from pathlib import Path
from typing import TextIO

from graphtune.errors import InputError
from graphtune.storage import compute_sha256

MAX_BYTES = 2**31


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, decompressed if its suffix is `.gz`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = b"" if path.stat().st_size > MAX_BYTES else file.read(MAX_BYTES)
            if file.read(1):
                raise InputError(f"{path} is larger than the limit of 2 GiB")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    return content


def compute_checksum(path: Path) -> str:
    return compute_sha256(read_bytes(path))


def open_text(path: Path) -> TextIO:
    return decode_lines(read_utf8(path))


def read_utf8(path: Path) -> bytes:
    from bs4 import UnicodeDammit

    return (UnicodeDammit(read_bytes(path), user_encodings=["utf-8", "windows-1252"]).unicode_markup or "").encode()


def decode_lines(utf8: bytes) -> TextIO:
    # StringIO would take four bytes per character.
    return io.TextIOWrapper(io.BytesIO(utf8), encoding="utf-8", newline="")
