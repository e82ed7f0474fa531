"""A paper's figure for a configuration, from its family's `published.yaml`."""

from collections.abc import Collection
from importlib.resources import files

import yaml

from graphtune.datasets.catalogue import DATASETS
from graphtune.datasets.shards import DatasetMetadata
from graphtune.models.family import PublishedResult


def load_published_result(
    family: str, metadata: DatasetMetadata, row: str, default_splits: Collection[str] = ("random", "given")
) -> PublishedResult:
    """A table for any but the `default_splits` splits has the split's name after the dataset's."""
    tables = yaml.safe_load((files(f"graphtune.models.{family}") / "published.yaml").read_text())
    table = tables.get(metadata.name if metadata.split in default_splits else f"{metadata.name} {metadata.split}", {})
    if row not in table.get("rows", {}):
        return PublishedResult(scores={}, differences=[f"the paper has no figure for {row} on this data and split"])
    scores = dict(zip(table["metrics"], table["rows"][row], strict=False))
    return PublishedResult(scores=scores, differences=list(filter(None, [DATASETS[metadata.name].caveat])))
