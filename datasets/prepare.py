"""Builds the shards for a `DatasetConfig`, and caches them."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from filelock import FileLock

from graphtune.datasets import catalogue
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.io.text import compute_checksum
from graphtune.datasets.shards import Shards
from graphtune.datasets.sources import fetch_sources, get_cache_directory
from graphtune.errors import InputError

# Per kind of example, the function from a config and its files to shards.
BUILDERS = {
    "pairs": "pairs.build:build_shards",
    "links": "pairs.build:build_link_shards",
    "graphs": "pairs.build:build_single_shards",
    "triples": "triples.build:build_shards",
    "classes": "few_shot.build:build_shards",
}


def prepare_shards(config: DatasetConfig) -> Shards:
    """Return the cached shards for `config`, building them if they are missing or damaged."""
    if config.examples not in ("pairs", "graphs"):
        config.reject_options(
            "it is for spaces such as solvation and ddi", "component", "weight", "metric", "transform"
        )
    paths = resolve_source_files(config)
    # An error message or an audit row names the file, so its name is part of the key.
    contents = [(path.name, compute_checksum(path)) for path in (*paths, *filter(None, [config.exclude]))]
    key = repr((_compute_code_version(), contents, replace(config, data=None, graphs=None, exclude=None)))
    directory = get_cache_directory() / "shards" / hashlib.sha256(key.encode()).hexdigest()[:24]
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        with suppress(InputError):
            return Shards.from_directory(directory)
        resolve_name(f"graphtune.datasets.{BUILDERS[config.examples]}")(config, paths).write_directory(directory)
        return Shards.from_directory(directory)


def resolve_source_files(config: DatasetConfig) -> list[Path]:
    if config.dataset is None:
        return [path for path in (config.data, config.graphs) if path is not None]
    entry = catalogue.get_dataset(config.dataset)
    return fetch_sources(config.dataset, entry.sources, entry.advice)


@cache
def _compute_code_version() -> str:
    """Return a hash of the builders' source and tables, and RDKit's version. A change to any invalidates the cache."""
    sources = sorted(path for pattern in ("*.py", "*.yaml") for path in Path(__file__).parent.rglob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest() + version("rdkit")
