"""Common to all builders: the source name, the kind of split, and the metadata and audit table of the shards."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from graphtune.datasets import catalogue
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.packed import IntArray
from graphtune.datasets.io.cells import DroppedRow
from graphtune.datasets.io.values import SPLITS
from graphtune.datasets.shards import DatasetMetadata, Shards
from graphtune.errors import InputError


def get_source_name(config: DatasetConfig) -> str:
    return config.dataset or Path(str(config.data)).name


def resolve_split_kind(config: DatasetConfig, has_predefined_split: bool, default_kind: str = "random") -> str:
    """Return "given" if `has_predefined_split`, and otherwise `config.split` or `default_kind`."""
    if has_predefined_split and config.split:
        raise InputError(f"this data has its own split, so leave out --split {config.split}")
    return "given" if has_predefined_split else config.split or default_kind


def create_shards(
    config: DatasetConfig,
    tables: dict[str, pa.Table],
    spec: BaseModel,
    *,
    description: str,
    metric: str,
    split: str,
    example_splits: IntArray,
    fingerprint: str,
    unreadable_rows: Sequence[DroppedRow],
    dropped_by_reason: Mapping[str, IntArray],
    notes: Sequence[str],
    folds: bool = False,
    flagged_by_reason: Mapping[str, IntArray] | None = None,
) -> Shards:
    """Return `tables` as shards, with metadata and an audit table.

    `example_splits` has each example's split code. `dropped_by_reason` and `flagged_by_reason` hold row numbers.
    """
    dropped_rows = [
        *unreadable_rows,
        *(DroppedRow(row, reason, reason) for reason, rows in dropped_by_reason.items() for row in rows.tolist()),
    ]
    metadata = DatasetMetadata(
        name=get_source_name(config),
        synthetic=config.dataset is not None and catalogue.get_dataset(config.dataset).synthetic,
        description=description,
        metric=metric,
        split=split,
        folds=folds,
        counts=dict(zip(SPLITS, np.bincount(example_splits, minlength=len(SPLITS)).tolist(), strict=True)),
        left_out=dict(Counter(row.kind for row in dropped_rows)),
        notes=list(notes),
        fingerprint=fingerprint,
        spec=spec.model_dump(mode="json"),
    )
    audit = [(row.row, "left out", row.reason) for row in dropped_rows if row.row]
    audit = sorted(
        audit + [(row, "kept", reason) for reason, rows in (flagged_by_reason or {}).items() for row in rows.tolist()]
    )
    columns = {column_name: [entry[i] for entry in audit] for i, column_name in enumerate(("row", "action", "reason"))}
    return Shards(metadata, {**tables, "audit": pa.table(columns)})
