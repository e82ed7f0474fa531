"""Atomic writes, checksums and format versions for the files that graphtune stores."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from graphtune.errors import InputError, RunError


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".part-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary_path
        if temporary_path.is_dir():
            remove_path(path)
        temporary_path.replace(path)
    finally:
        remove_path(temporary_path)


@contextmanager
def stage_model_directory(out: Path) -> Iterator[Path]:
    """Yield a temporary directory, and then copy its files into `out`. If that fails, they are kept and named.

    `out` itself is never replaced, so it may be the working directory, a symbolic link or a mount point.
    """
    staging_directory = Path(tempfile.mkdtemp(prefix="graphtune-model-"))
    try:
        yield staging_directory
    except BaseException:
        remove_path(staging_directory)
        raise
    try:
        _copy_new_files(staging_directory, out.resolve())
    except OSError as error:
        raise RunError(
            f"cannot write {out}: {error}. The model is in {staging_directory}: move it from there"
        ) from error
    remove_path(staging_directory)


def _copy_new_files(source_directory: Path, output_directory: Path) -> None:
    """Copy all files or none. An existing file raises FileExistsError."""
    output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as rollback:
        for source_path in source_directory.iterdir():
            with (output_path := output_directory / source_path.name).open("xb") as file:
                rollback.callback(output_path.unlink)
                file.write(source_path.read_bytes())
                file.flush()
                os.fsync(file.fileno())
        rollback.pop_all()


def compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, version: int, content: dict[str, Any]) -> None:
    write_bytes(path, (json.dumps({"format": version, **content}, indent=1) + "\n").encode())


def read_json(path: Path, version: int) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        actual_version = content.pop("format")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error
    require_version(path, actual_version, version)
    return content


def require_version(path: Path, actual_version: object, version: int) -> None:
    """Raise `InputError` unless `actual_version` is between 1 and `version`. Later formats only add fields."""
    if actual_version not in range(1, version + 1):
        raise InputError(
            f"{path} has format {actual_version}; this graphtune reads up to format {version}. Upgrade graphtune"
        )
