"""Shards of a knowledge graph's triples, as arrays."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from graphtune.datasets.graphs.packed import BoolArray, IntArray
from graphtune.datasets.io.values import SPLITS, TEST, TRAIN
from graphtune.datasets.shards import Shards


class TripleSpec(BaseModel, frozen=True):
    """The dataset description in a saved model. It has the relation names and no entities."""

    relations: tuple[str, ...]
    headings: tuple[str, str, str]


@dataclass(frozen=True)
class Triples:
    """Data may bring a second graph, of other entities, for the test. All of that graph's rows are test rows."""

    spec: TripleSpec
    names: list[str]  # of the entities
    triple: IntArray  # [rows, 3]: head, relation, tail
    split: IntArray
    given: BoolArray  # an edge of the test graph
    asked: BoolArray  # scored, where the other rows are only known to be true
    row: IntArray  # in the source file

    def __len__(self) -> int:
        return len(self.triple)

    def select_rows(self, rows: IntArray | BoolArray) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in ("triple", *_COLUMNS)})

    def select_queries(self, split: str) -> Self:
        return self.select_rows(self.asked & (self.split == SPLITS.index(split)))

    def get_observed_triples(self, split: str) -> IntArray:
        """Return the edges of the graph on which the queries of `split` are scored."""
        return self.triple[self.given if split == "test" and self.given.any() else self.split == TRAIN]

    def get_true_triples(self, split: str) -> IntArray:
        """Return the triples of `split` and of earlier splits on the same graph, which cannot be negatives."""
        has_test_graph = split == "test" and self.given.any()
        return self.triple[self.split == TEST if has_test_graph else self.split <= SPLITS.index(split)]

    def decode_names(self) -> dict[str, list[str]]:
        """The names of each row's head, relation and tail."""
        parts = zip(TRIPLE_FIELDS, (self.names, self.spec.relations, self.names), self.triple.T, strict=True)
        return {part: [names[code] for code in codes] for part, names, codes in parts}

    def to_columns(self) -> dict[str, list[Any]]:
        roles = zip(self.split, self.given, self.asked, strict=True)
        splits = [
            SPLITS[code] if is_query else "graph" if is_test_edge else "known" for code, is_test_edge, is_query in roles
        ]
        return self.decode_names() | {"split": splits}

    def iterate_identities(self) -> list[str]:
        return ["\t".join(row) for row in zip(*self.decode_names().values(), strict=True)]

    def to_tables(self) -> dict[str, pa.Table]:
        columns = dict(zip(TRIPLE_FIELDS, self.triple.T, strict=True)) | {
            name: getattr(self, name) for name in _COLUMNS
        }
        return {
            "entities": pa.table({"name": self.names}),
            "examples": pa.table(columns | {"group": np.arange(len(self))}),
        }

    @classmethod
    def from_shards(cls, shards: Shards) -> Self:
        examples, names = shards.tables["examples"], shards.tables["entities"]["name"].to_pylist()
        triple = np.column_stack([examples[part].to_numpy() for part in TRIPLE_FIELDS])
        return cls(TripleSpec(**shards.metadata.spec), names, triple, *(examples[name].to_numpy() for name in _COLUMNS))


TRIPLE_FIELDS = ("head", "relation", "tail")
_COLUMNS = ("split", "given", "asked", "row")
