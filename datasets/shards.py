"""Prepared data: Parquet tables and their metadata. Reading needs neither Ray nor RDKit."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from graphtune.datasets.graphs.packed import IntArray
from graphtune.datasets.io.values import TEST, TRAIN, VAL
from graphtune.datasets.splits import TEST_FRACTION, split_randomly
from graphtune.errors import InputError
from graphtune.storage import compute_sha256, read_json, write_atomically, write_json

FORMAT_VERSION = 2
SHARD_ROWS = 500_000


class DatasetMetadata(BaseModel, frozen=True):
    """A dataset's summary, stored in `card.json`. Only the model family interprets `spec`."""

    name: str
    synthetic: bool
    description: str
    metric: str
    split: str
    folds: bool  # the protocol cross-validates
    counts: dict[str, int]
    left_out: dict[str, int]
    notes: list[str]
    fingerprint: str  # of the content, whatever file it came from
    spec: dict[str, Any]

    @property
    def title(self) -> str:
        return f"{self.name} (synthetic labels)" if self.synthetic else self.name


@dataclass(frozen=True)
class Shards:
    """`tables["examples"]` has a `split` and a `group` column; `tables["audit"]` lists dropped and flagged rows."""

    metadata: DatasetMetadata
    tables: dict[str, pa.Table]

    def drop_test_rows(self) -> Self:
        """Return the shards without test rows, as trials receive them."""
        examples = self.tables["examples"]
        return self._replace_examples(examples.filter(examples["split"].to_numpy() != TEST))

    def select_fold(self, seed: int, fold: int) -> Self:
        examples = self.tables["examples"]
        split = split_randomly(examples["group"].to_numpy(), TEST_FRACTION, create_split_rng(seed), fold)
        return self.replace_split(split)

    def select_inner_fold(self, seed: int, fold: int) -> Self:
        """Return the non-test rows, with fifth number `fold` of their groups as validation."""
        non_test = self.drop_test_rows()
        group = np.unique(non_test.tables["examples"]["group"].to_numpy(), return_inverse=True)[1]
        held_out = split_randomly(group, TEST_FRACTION, np.random.default_rng([seed, 2]), fold) != TRAIN
        return non_test.replace_split(np.where(held_out, VAL, TRAIN))

    def replace_split(self, split: IntArray, rows: IntArray | None = None) -> Self:
        """Return the examples, or those at the indices `rows`, with the split codes `split`."""
        examples = self.tables["examples"] if rows is None else self.tables["examples"].take(rows)
        return self._replace_examples(examples.set_column(examples.schema.get_field_index("split"), "split", [split]))

    def write_directory(self, directory: Path) -> None:
        with write_atomically(directory) as temporary_path:
            temporary_path.mkdir()
            for name, table in self.tables.items():
                for part, start in enumerate(range(0, max(len(table), 1), SHARD_ROWS)):
                    pq.write_table(table.slice(start, SHARD_ROWS), temporary_path / f"{name}-{part:04}.parquet")
            files = {path.name: compute_sha256(path.read_bytes()) for path in sorted(temporary_path.iterdir())}
            write_json(
                temporary_path / "card.json", FORMAT_VERSION, {"card": self.metadata.model_dump(), "files": files}
            )

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        manifest = read_json(directory / "card.json", FORMAT_VERSION)
        parts: dict[str, list[pa.Table]] = {}
        for name, checksum in manifest["files"].items():
            content = (directory / name).read_bytes() if (directory / name).is_file() else b""
            if compute_sha256(content) != checksum:
                raise InputError(f"{directory / name} is damaged. Run the search command again to rebuild it")
            parts.setdefault(name.rsplit("-", 1)[0], []).append(pq.ParquetFile(pa.BufferReader(content)).read())
        return cls(
            DatasetMetadata(**manifest["card"]), {name: pa.concat_tables(tables) for name, tables in parts.items()}
        )

    def _replace_examples(self, examples: pa.Table) -> Self:
        return replace(self, tables={**self.tables, "examples": examples})


def compute_fingerprint(schema: object, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(repr(schema).encode())
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()


def create_split_rng(seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, 1])
