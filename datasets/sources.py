"""Finding a public dataset's files: in `GRAPHTUNE_DATA`, else downloaded from a pinned address."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from graphtune.errors import InputError

DOWNLOAD_ATTEMPTS = 3  # of a download, with a longer pause after each


@dataclass(frozen=True)
class SourceFile:
    name: str  # the relative path under GRAPHTUNE_DATA, where it may also be gzipped
    url: str | None = None
    sha256: str | None = None

    def find_local_path(self) -> Path | None:
        data_directory = os.environ.get("GRAPHTUNE_DATA")
        local_paths = (
            [Path(data_directory) / f"{self.name}{suffix}" for suffix in ("", ".gz")] if data_directory else []
        )
        return next((path for path in [*local_paths, self.download_path] if path.is_file()), None)

    @property
    def download_path(self) -> Path:
        return get_cache_directory() / "downloads" / self.name


def get_cache_directory() -> Path:
    return Path(os.environ.get("GRAPHTUNE_CACHE") or platformdirs.user_cache_dir("graphtune")).absolute()


def fetch_sources(dataset: str, sources: Sequence[SourceFile], advice: str = "") -> list[Path]:
    """Return the local path of each of `sources`, downloading as needed. Raise `InputError` if one is unavailable."""
    try:
        return [_fetch_source(source) for source in sources]
    except (OSError, ValueError) as error:
        missing = ", ".join(source.name for source in sources if not source.find_local_path()) or dataset
        raise InputError(
            f"{dataset} needs {missing} ({error}).\n"
            f"Put them in a directory and set GRAPHTUNE_DATA to it, or try --space ddi --dataset demo. {advice}".strip()
        ) from error


def _fetch_source(source: SourceFile) -> Path:
    path = source.find_local_path()
    if path and path != source.download_path:
        return path
    if source.url is None:
        raise FileNotFoundError("there is no public download")
    import pooch

    pooch.get_logger().setLevel("WARNING")
    path = source.download_path
    registry, urls = {path.name: f"sha256:{source.sha256}"}, {path.name: source.url}
    try:
        pooch.create(path.parent, "", registry=registry, urls=urls, retry_if_failed=DOWNLOAD_ATTEMPTS - 1).fetch(
            path.name
        )
    except OSError as error:
        raise OSError(f"downloading {source.url} failed: {error}") from error
    except ValueError as error:
        raise ValueError(f"{source.url} has the wrong checksum") from error
    return path
