"""Graphs that are not molecules, one JSON object a line (docs/data.md)."""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError, model_validator

from graphtune.datasets.graphs.featuriser import FeatureSpec, Featuriser, try_each
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.graphs.packed import MAX_NODES, Graph
from graphtune.datasets.io.text import open_text
from graphtune.errors import InputError, quote_text

MAX_LABELS = 10_000
DEGREE_BIN_COUNT = 100
UNDIRECTED, FORWARD, BACKWARD = range(3)


class GraphRecord(BaseModel, coerce_numbers_to_str=True):
    id: str
    num_nodes: int = Field(ge=1, le=MAX_NODES)
    edges: list[tuple[int, int]]
    directed: bool = False
    node_labels: list[str] | None = None
    node_features: list[list[FiniteFloat]] | None = None
    split: str | None = None

    @model_validator(mode="after")
    def _validate_node_count(self) -> Self:
        if any(not 0 <= end < self.num_nodes for edge in self.edges for end in edge):
            raise ValueError("edges must join nodes numbered from 0 to num_nodes - 1")
        if any(rows is not None and len(rows) != self.num_nodes for rows in (self.node_labels, self.node_features)):
            raise ValueError("node_labels and node_features need one entry per node")
        return self


class GraphFile:
    """The `Featuriser` of a table of graph ids. `features` are those a model was trained with."""

    def __init__(self, records: Iterable[GraphRecord], features: FeatureSpec | None = None) -> None:
        self.records: dict[str, GraphRecord] = {}
        for record in records:
            if self.records.setdefault(record.id, record) is not record:
                raise InputError(f"two graphs have the id {quote_text(record.id)}")
        if not self.records:
            raise InputError("the graph file holds no graph")
        self.features = features or self._infer_features()
        self._label_codes = {label: code for code, label in enumerate(self.features.node_labels or (), 1)}

    @classmethod
    def from_file(cls, path: Path, features: FeatureSpec | None = None) -> Self:
        records = []
        for line_number, line in enumerate(open_text(path), 1):
            try:
                if line.strip():
                    records.append(GraphRecord.model_validate_json(line))
            except ValidationError as error:
                problem = error.errors()[0]
                location = "".join(f"{part}: " for part in problem["loc"][:1])
                raise InputError(f"{path.name} line {line_number}: {location}{problem['msg']}") from error
        return cls(records, features)

    def is_identifier(self, text: str) -> bool:
        return text in self.records

    def canonicalise_name(self, text: str) -> str:
        if text not in self.records:
            raise InputError(f"{quote_text(text)} is not an id in the graph file")
        return text

    def build_graph(self, text: str) -> Graph:
        record = self.records[self.canonicalise_name(text)]
        forward, backward = (FORWARD, BACKWARD) if record.directed else (UNDIRECTED, UNDIRECTED)
        links = {(a, b, forward) for a, b in record.edges} | {(b, a, backward) for a, b in record.edges}
        edges = np.array(sorted(link for link in links if link[0] != link[1]), np.int16).reshape(-1, 3)
        degrees = np.bincount(edges[:, 1], minlength=record.num_nodes).clip(max=DEGREE_BIN_COUNT - 1)
        codes = [self._label_codes.get(label, 0) for label in record.node_labels or [""] * record.num_nodes]
        rows = record.node_features or [[]] * record.num_nodes
        if any(len(row) != self.features.values for row in rows):
            raise InputError(f"graph {quote_text(text)} needs {self.features.values} node_features per node")
        # Counts are heavy-tailed; arcsinh compresses them and is nearly the identity for small values.
        values = np.arcsinh(np.array(rows)).astype(np.float32)
        return Graph(np.column_stack([codes, degrees]).astype(np.int16), values, edges)

    def try_build_graphs(self, texts: Sequence[str]) -> list[Graph | InputError]:
        return try_each(self.build_graph, texts)

    def _infer_features(self) -> FeatureSpec:
        labels = sorted({label for record in self.records.values() for label in record.node_labels or ()})
        if len(labels) > MAX_LABELS:
            raise InputError(f"the graphs have {len(labels):,} distinct node labels: the limit is {MAX_LABELS:,}")
        rows = next(iter(self.records.values())).node_features or [[]]
        return FeatureSpec(
            label_sizes=(len(labels) + 1, DEGREE_BIN_COUNT),
            values=len(rows[0]),
            edge_sizes=(3,),
            node_labels=tuple(labels),
        )


def create_featuriser(
    features: FeatureSpec, graphs: str | PathLike[str] | None, descriptors: bool = False
) -> Featuriser:
    """Return the featuriser for a saved model's `features`. `graphs` is the graph file of a non-molecular model."""
    if features.is_molecular == (graphs is not None):
        raise InputError(f"this model {'takes SMILES, not' if features.is_molecular else 'needs'} --graphs FILE.jsonl")
    return (
        MoleculeFeaturiser(features.version, descriptors)
        if graphs is None
        else GraphFile.from_file(Path(graphs), features)
    )
