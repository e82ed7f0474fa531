"""Shards of one large graph whose nodes or edges have classes, as arrays. Each class is in one split."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from graphtune.datasets.graphs.packed import IntArray
from graphtune.datasets.io.values import SPLITS
from graphtune.datasets.shards import Shards
from graphtune.datasets.triples.data import TRIPLE_FIELDS

SHOT_COUNT = 3  # labelled examples of each class in an episode


class FewShotSpec(BaseModel, frozen=True):
    on_edges: bool  # whether the examples are edges, whose classes are their relations, or nodes
    classes: tuple[str, ...]
    relations: tuple[str, ...]
    headings: tuple[str, ...]  # of the user's table


@dataclass(frozen=True)
class ContextGraph:
    """The graph around the examples. It has no edge of a held-out class."""

    names: list[str]
    texts: list[str]  # what is known of each node
    relations: tuple[str, ...]
    edges: IntArray  # [edges, 3]: head, relation, tail


@dataclass(frozen=True)
class FewShotData:
    spec: FewShotSpec
    context: ContextGraph
    endpoints: IntArray  # [examples, 2] for edges, [examples, 1] for nodes
    label: IntArray
    split: IntArray

    def __len__(self) -> int:
        return len(self.label)

    def select_split(self, split: str) -> Self:
        rows = self.split == SPLITS.index(split)
        return replace(self, endpoints=self.endpoints[rows], label=self.label[rows], split=self.split[rows])

    def group_by_class(self) -> list[IntArray]:
        order = np.argsort(self.label, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.label[order])) + 1)

    def to_columns(self) -> dict[str, list[Any]]:
        endpoints = zip(_ENDPOINT_COLUMNS, self.endpoints.T, strict=False)
        return {name: [self.context.names[code] for code in codes] for name, codes in endpoints} | {
            "target": [self.spec.classes[code] for code in self.label],
            "split": [SPLITS[code] for code in self.split],
        }

    def iterate_identities(self) -> list[str]:
        columns = [column for name, column in self.to_columns().items() if name != "split"]
        return ["\t".join(row) for row in zip(*columns, strict=True)]

    def to_tables(self) -> dict[str, pa.Table]:
        columns = dict(zip(_ENDPOINT_COLUMNS, self.endpoints.T, strict=False)) | {
            "label": self.label,
            "split": self.split,
        }
        return {
            "entities": pa.table({"name": self.context.names, "text": self.context.texts}),
            "edges": pa.table(dict(zip(TRIPLE_FIELDS, self.context.edges.T, strict=True))),
            "examples": pa.table(columns | {"group": self.label}),
        }

    @classmethod
    def from_shards(cls, shards: Shards) -> Self:
        spec, examples = FewShotSpec(**shards.metadata.spec), shards.tables["examples"]
        edges = np.column_stack([shards.tables["edges"][part].to_numpy() for part in TRIPLE_FIELDS])
        names, texts = shards.tables["entities"].to_pydict().values()
        endpoints = np.column_stack([examples[name].to_numpy() for name in _ENDPOINT_COLUMNS[: 1 + spec.on_edges]])
        label, split = (examples[name].to_numpy() for name in ("label", "split"))
        return cls(spec, ContextGraph(names, texts, spec.relations, edges), endpoints, label, split)


_ENDPOINT_COLUMNS = ("first", "second")
