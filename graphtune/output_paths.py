"""Which paths a command may write its output to. Each output is checked here before the work starts."""

import json
import os
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

from graphtune.errors import InputError

OUT_OF_FOLD_FILE = "out_of_fold.parquet"
INITIAL_WEIGHTS_FILE = "start.safetensors"  # the weights from --init
LOCK_FILE = ".lock"
REMOTE_ID_FILE = ".remote"  # names the copy of this run on a cluster's head
# The stages after the search. Each has a subdirectory with a trial log and checkpoints.
STAGES = ("finals", "learners", "folds", "baselines")
# What a search writes in its run directory (docs/runs.md), besides `model/`. A subdirectory is reserved recursively.
RUN_ENTRIES = (
    *("run.json", "summary.json", "assessment.json", "evaluation.json", "ledger.jsonl", INITIAL_WEIGHTS_FILE),
    *("trials.csv", "audit.csv", OUT_OF_FOLD_FILE, "report.html", "optuna.log", LOCK_FILE, REMOTE_ID_FILE),
    *("shards", "checkpoints", "tensorboard", *STAGES, "evaluation"),
)


def require_output_file(out: Path, suffixes: tuple[str, ...], *inputs: str | PathLike[str] | None) -> None:
    """Raise unless `out` ends in one of `suffixes` and replaces none of `inputs` and no file of a run or model."""
    resolved_path = out.resolve()
    _require_unreserved(out)
    if not out.name.lower().endswith(suffixes) or resolved_path.is_dir():
        raise InputError(f"--out {out} must be a file that ends in {', '.join(suffixes)}")
    if any(path is not None and _is_same_path(resolved_path, Path(path)) for path in inputs):
        raise InputError(f"{out} is also the input. Choose another name for the output")
    _require_write_access(out, out.parent.resolve())


def require_output_directory(out: Path) -> None:
    """Raise unless `out` is a new or empty directory that is writable and that no run or model reserves."""
    resolved_path = out.resolve()
    if resolved_path.exists() and (not resolved_path.is_dir() or any(resolved_path.iterdir())):
        raise InputError(f"{out} exists and is not empty. Choose another --out")
    _require_unreserved(out)
    _require_write_access(out, resolved_path)


def _require_unreserved(out: Path) -> None:
    """The parents of both `out` and its resolved path are searched, since a run may itself contain symbolic links."""
    resolved_path = out.resolve()
    for directory in dict.fromkeys((*resolved_path.parents, *out.absolute().parents)):
        for reserved_path, is_recursive in _list_reserved_paths(directory.resolve()):
            candidates = (resolved_path, *resolved_path.parents) if is_recursive else (resolved_path,)
            if any(_is_same_path(candidate, reserved_path) for candidate in candidates):
                raise InputError(
                    f"{out} is reserved by the run or model in {directory.resolve()}. Choose another --out"
                )


def _list_reserved_paths(directory: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each path that a run or model in `directory` owns, and whether it owns everything below that path."""
    if _read_manifest(directory / "run.json") or (directory / "ledger.jsonl").exists():
        yield from ((directory / name, True) for name in RUN_ENTRIES)
        yield from ((directory / name, False) for name in ("model", "model/model.json"))
    if manifest := _read_manifest(directory / "model.json"):
        yield from ((directory / name, False) for name in ("model.json", *manifest.get("checksums", ())))
        yield from ((path, False) for path in directory.glob("*.safetensors"))  # formats 1 and 2 list no files


def _read_manifest(path: Path) -> dict[str, Any] | None:
    """Return the content of a `run.json` or `model.json`, or None if `path` is missing or is an unrelated file."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) and {"format", "family"} <= content.keys() else None


def _is_same_path(path: Path, other_path: Path) -> bool:
    """`samefile` also detects a name that differs only in case, on a case-insensitive file system."""
    if path.exists() and other_path.exists():
        return path.samefile(other_path)
    return path.resolve() == other_path.resolve()


def _require_write_access(out: Path, directory: Path) -> None:
    ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {out}: {ancestor} is not a writable directory. Choose another --out")
