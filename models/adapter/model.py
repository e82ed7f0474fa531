"""A saved adapter model, as `graphtune.load` returns it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphtune.datasets.graphs.featurising import featurise_texts
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.graphs.neighbours import NeighbourSampler
from graphtune.datasets.graphs.packed import Graph, PackedGraphs
from graphtune.datasets.io import columns, values
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.prediction_columns import open_prediction_table
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.errors import InputError, quote_text
from graphtune.models.adapter.batches import ObservedGraph
from graphtune.models.adapter.config import AdapterConfig
from graphtune.models.adapter.holdout import (
    ColdStartEvaluator,
    build_embedding_index,
    predict_logits,
    to_edge_array,
)
from graphtune.models.adapter.network import Adapter
from graphtune.models.prediction.networks import (
    NetworkMetadata,
    NetworkModel,
    build_graph_file,
    fit_temperature_field,
    read_graph_edges,
)
from graphtune.models.prediction.predictor import RowPredictor, to_prediction_columns
from graphtune.models.prediction.saved_model import PredictOptions, TargetSpec
from graphtune.models.prediction.tables import Columns, PredictedTable, RowSource, is_file, to_text_rows

MAX_CACHED_MOLECULES = 200_000


class AdapterMetadata(NetworkMetadata[AdapterConfig, PairSpec]):
    temperature: float
    drugs: list[str]  # of the training graph


class AdapterModel(NetworkModel[AdapterMetadata, Adapter]):
    """`graphs` adds known interactions to those of training: a table like that one, or (first, second, type) rows."""

    metadata_class, display_name, row_name = AdapterMetadata, "adapter", "pair"
    supported_options = ("graphs", "first", "second", "sheet")
    output_columns, numeric_columns = ("prediction", "probability", "error", "warning"), ("probability",)

    def build_network(self, config: AdapterConfig) -> Adapter:
        return Adapter(config, self.metadata.spec, len(self.metadata.drugs))

    def load_files(self, files: Mapping[str, bytes]) -> None:
        super().load_files(files)
        self.edges = read_graph_edges(files)

    @staticmethod
    def score_split(networks: Sequence[Adapter], data: Pairs, split: str) -> dict[str, float]:
        return ColdStartEvaluator(data, split).evaluate(networks)

    @staticmethod
    def fit_calibration(networks: Sequence[Adapter], data: Pairs) -> tuple[dict[str, Any], dict[str, bytes]]:
        train, val = data.select_split("train"), ColdStartEvaluator(data, "val")
        embedding_index, edges = build_embedding_index(train), to_edge_array(train)
        edges[:, [0, 2]] = embedding_index[edges[:, [0, 2]]] - 1
        fields = fit_temperature_field(np.concatenate(val.predict_outputs(networks)), val.query_pairs.target.repeat(2))
        fields["drugs"] = [data.names[node] for node in np.flatnonzero(embedding_index)]
        return fields, build_graph_file(edges)

    def get_target_spec(self) -> TargetSpec:
        return TargetSpec(self.metadata.spec.task, [self.metadata.spec.target], self.metadata.spec.classes)

    def predict_details(self, pairs: Iterable[Sequence[Any]], graphs: RowSource | None = None) -> Columns:
        """Predict the interaction type of each of `pairs`, assuming that it interacts."""
        return _AdapterPredictor(self, graphs).predict_rows(to_text_rows(pairs, ("first", "second")))

    def predict_table(self, file: Path, options: PredictOptions) -> PredictedTable:
        selected_columns = options.get("first"), options.get("second")
        table, layout = open_prediction_table(
            file, self.metadata.spec, MoleculeFeaturiser(), selected_columns, options.get("sheet")
        )
        return _AdapterPredictor(self, options.get("graphs")).predict_table(table, layout.molecules)


class _AdapterPredictor(RowPredictor):
    output_columns = AdapterModel.output_columns

    def __init__(self, model: AdapterModel, graphs: RowSource | None) -> None:
        self.model, metadata = model, model.metadata
        self.featuriser = MoleculeFeaturiser(metadata.spec.features.version)
        self.node_indices = {name: node for node, name in enumerate(metadata.drugs)}
        self.canonical_smiles: dict[str, str] = {}
        self.graphs: dict[str, Graph] = {}
        type_codes = {name.casefold(): code for code, name in enumerate(metadata.spec.classes)}
        added_edges = []
        for location, (first, second, type_name) in _read_known_interactions(graphs, metadata.spec):
            try:
                if (code := type_codes.get(values.parse_class_name(type_name).casefold())) is None:
                    raise InputError(f"the type {quote_text(type_name)} was not seen in training")
                added_edges.append((self._add_node(first), code, self._add_node(second)))
            except InputError as error:
                raise InputError(f"{location}: {error}") from error
        edges = np.r_[model.edges, np.array(added_edges, np.int64).reshape(-1, 3)]
        node_count = len(self.node_indices) + 1  # the last node represents every drug with no known edge
        embedding_index = np.pad(np.arange(len(metadata.drugs)) + 1, (0, node_count - len(metadata.drugs)))
        self.observed_graph = ObservedGraph(NeighbourSampler(edges, node_count, len(type_codes)), embedding_index)
        self.known_edge_types = {(min(head, tail), max(head, tail)): code for head, code, tail in edges.tolist()}

    def parse_row(self, row: list[str]) -> list[str]:
        return [self._canonicalize_smiles(text) for text in row]

    def predict_parsed_rows(self, rows: list[list[str]]) -> Columns:
        if len(self.canonical_smiles) > MAX_CACHED_MOLECULES:
            self.canonical_smiles, self.graphs = {}, {}
        classes = self.model.metadata.spec.classes
        names, endpoints = np.unique(np.array(rows, object).T, return_inverse=True)
        uncached = [name for name in names if name not in self.graphs]
        self.graphs.update(zip(uncached, featurise_texts(self.featuriser, uncached), strict=True))
        molecules = PackedGraphs.from_graphs([self.graphs[name] for name in names])
        nodes = np.array([self.node_indices.get(name, len(self.node_indices)) for name in names])
        logits = predict_logits(self.model.networks, molecules, self.observed_graph, nodes, endpoints)
        codes = (self.known_edge_types.get((low, high)) for low, high in np.sort(nodes[endpoints].T).tolist())
        warnings = ["" if code is None else f"already known, as type {classes[code]}" for code in codes]
        output = to_prediction_columns(
            "multiclass", logits, temperature=self.model.metadata.temperature, classes=classes
        )
        return output | {"warning": warnings}

    def _add_node(self, smiles: str) -> int:
        """Return the node index of `smiles`, which is allocated if it is new."""
        return self.node_indices.setdefault(self._canonicalize_smiles(smiles), len(self.node_indices))

    def _canonicalize_smiles(self, text: str) -> str:
        if text not in self.canonical_smiles:
            self.canonical_smiles[text] = self.featuriser.canonicalise_name(text)
        return self.canonical_smiles[text]


def _read_known_interactions(graphs: RowSource | None, spec: PairSpec) -> Iterable[tuple[str, list[str]]]:
    """Yield each interaction's location, for error messages, and its [first, second, type]."""
    if graphs is None:
        return
    if not is_file(graphs):
        yield from ((f"known pair {i}", row) for i, row in enumerate(to_text_rows(graphs, ("first", "second", "type"))))
        return
    table, layout = open_prediction_table(Path(graphs), spec, MoleculeFeaturiser(), (None, None), None)
    target = columns.find_column(table, [spec.target, "type", "target", "label"])
    if target is None:
        raise InputError(
            f"{table.name} needs a column {quote_text(spec.target)}. It has {columns.format_column_names(table)}"
        )
    for number, cells in table.rows:
        if problem := table.describe_overflow(cells):
            raise InputError(f"{table.name} row {number}: {problem}")
        yield f"{table.name} row {number}", [cells[column] for column in (*layout.molecules, target)]
