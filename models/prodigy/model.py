"""A saved PRODIGY model, as `graphtune.load` returns it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch

from graphtune.datasets.few_shot.build import (
    NODE_COLUMN_NAMES,
    FewShotRows,
    build_context_graph,
    read_edges,
    read_links,
    read_nodes,
)
from graphtune.datasets.few_shot.data import FewShotData, FewShotSpec
from graphtune.datasets.graphs.batches import to_tensor
from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.io.cells import TableCells
from graphtune.datasets.io.named_columns import ColumnSpec, open_named_columns
from graphtune.datasets.triples.build import TRIPLE_COLUMN_NAMES, encode_names
from graphtune.datasets.triples.data import TRIPLE_FIELDS
from graphtune.errors import InputError, quote_text
from graphtune.models.device import run_inference
from graphtune.models.prediction.networks import (
    NetworkMetadata,
    NetworkModel,
    build_graph_file,
    fit_temperature_field,
    read_graph_edges,
)
from graphtune.models.prediction.predictor import RowPredictor, to_prediction_columns
from graphtune.models.prediction.saved_model import PredictOptions
from graphtune.models.prediction.tables import Columns, PredictedTable, RowSource, is_file, to_text_rows
from graphtune.models.prodigy.batches import TextGraph
from graphtune.models.prodigy.config import ProdigyConfig
from graphtune.models.prodigy.episodes import ENCODING_BATCH_SIZE, EpisodeEvaluator, encode_in_batches
from graphtune.models.prodigy.network import Prodigy

MAX_BATCH_ROWS = 8 * ENCODING_BATCH_SIZE
MAX_EXAMPLES, MAX_CLASSES = 10_000, 200


class ProdigyMetadata(NetworkMetadata[ProdigyConfig, FewShotSpec]):
    temperature: float
    texts: dict[str, str]  # of each node of the graph that it was pre-trained on, in order


class ProdigyModel(NetworkModel[ProdigyMetadata, Prodigy]):
    """Classifies queries by a few labelled `examples`, with no training. `graphs` replaces the pre-training graph.

    For edges, a query is (head, tail) and an example a triple. For nodes, they are a name and (node, label).
    """

    metadata_class, display_name, row_name = ProdigyMetadata, "PRODIGY", "query"
    supported_options = ("examples", "graphs", "first", "second", "sheet")
    output_columns, numeric_columns = ("prediction", "probability", "error"), ("probability",)

    def build_network(self, config: ProdigyConfig) -> Prodigy:
        return Prodigy(config, self.metadata.spec.on_edges)

    def load_files(self, files: Mapping[str, bytes]) -> None:
        super().load_files(files)
        self.edges = read_graph_edges(files)

    @staticmethod
    def score_split(networks: Sequence[Prodigy], data: FewShotData, split: str) -> dict[str, float]:
        return EpisodeEvaluator(data, split).evaluate(networks, TextGraph(data.context))

    @staticmethod
    def fit_calibration(networks: Sequence[Prodigy], data: FewShotData) -> tuple[dict[str, Any], dict[str, bytes]]:
        ways, logits = max(EpisodeEvaluator(data, "val").predict_logits(networks, TextGraph(data.context)).items())
        labels = np.broadcast_to(np.arange(ways, dtype=np.float64)[:, None], logits.shape[:-1])
        fields = fit_temperature_field(logits.reshape(-1, ways), labels.ravel())
        fields["texts"] = dict(zip(data.context.names, data.context.texts, strict=True))
        return fields, build_graph_file(data.context.edges)

    def predict_details(self, queries: Iterable[Any], examples: RowSource, graphs: RowSource | None = None) -> Columns:
        """Predict the class of each of `queries`, among the classes of `examples`."""
        if self.metadata.spec.on_edges:
            rows = to_text_rows(queries, ("head", "tail"))
        elif isinstance(queries, str) or hasattr(queries, "columns"):
            raise InputError(
                f"`queries` is a {type(queries).__name__}: give a list of nodes, or one column of a DataFrame"
            )
        else:
            rows = to_text_rows(([node] for node in queries), ("node",))
        return _FewShotPredictor(self, examples, graphs, {}).predict_rows(rows)

    def predict_table(self, file: Path, options: PredictOptions) -> PredictedTable:
        spec, examples = self.metadata.spec, options.get("examples")
        first, second, sheet = options.get("first"), options.get("second"), options.get("sheet")
        if examples is None:
            raise InputError("give a few labelled examples of each class with --examples FILE")
        if spec.on_edges:
            column_specs = [
                ColumnSpec([spec.headings[0], *TRIPLE_COLUMN_NAMES[0]], first),
                ColumnSpec(TRIPLE_COLUMN_NAMES[1], optional=True),
                ColumnSpec([spec.headings[2], *TRIPLE_COLUMN_NAMES[2]], second),
            ]
        else:
            column_specs = [
                ColumnSpec([spec.headings[0], *NODE_COLUMN_NAMES[0]], first),
                ColumnSpec(NODE_COLUMN_NAMES[2], optional=True),
            ]
        table, column_indices = open_named_columns(file, column_specs, sheet)
        texts: dict[str, str] = {}
        if 1 in column_indices and not spec.on_edges:  # a query may be another's neighbour, so all texts are read first
            cells = TableCells(open_named_columns(file, column_specs, sheet)[0], [column_indices[0], column_indices[1]])
            texts = {name: text for name, text in zip(*cells.texts.values(), strict=True) if name and text}
        endpoint_columns = [column_indices[index] for index in (0, 2) if index in column_indices]
        return _FewShotPredictor(self, examples, options.get("graphs"), texts).predict_table(table, endpoint_columns)


class _FewShotPredictor(RowPredictor):
    """The labelled examples, encoded on their graph."""

    output_columns = ProdigyModel.output_columns

    def __init__(
        self, model: ProdigyModel, examples: RowSource, graphs: RowSource | None, texts: dict[str, str]
    ) -> None:
        metadata = model.metadata
        example_rows = _read_examples(examples, metadata.spec)
        self.model, self.classes = model, sorted(set(example_rows.labels))
        if not 2 <= len(self.classes) <= MAX_CLASSES or len(example_rows.labels) > MAX_EXAMPLES:
            raise InputError(
                f"--examples has {len(self.classes):,} classes and {len(example_rows.labels):,} rows; "
                f"the examples need 2 to {MAX_CLASSES} classes, and at most {MAX_EXAMPLES:,} rows"
            )
        texts = {**example_rows.texts, **texts}
        if graphs is None:
            nodes = list(metadata.texts)
            node_names, relation_names = np.array(nodes, object), np.array(metadata.spec.relations, object)
            head, relation, tail = model.edges.T
            links = [node_names[head], relation_names[relation], node_names[tail]]
        else:
            columns = (
                read_links(Path(graphs)) if is_file(graphs) else zip(*to_text_rows(graphs, TRIPLE_FIELDS), strict=True)
            )
            links = [np.array(column, object) for column in columns] or [np.zeros(0, object)] * 3
            nodes = [*links[0], *links[2], *(name for column in example_rows.endpoints for name in column)]
        # An edge whose relation is one of the classes would leak its label.
        hidden_relations = set(self.classes) if metadata.spec.on_edges else set()
        is_visible = np.array([name not in hidden_relations for name in links[1]], bool)
        context = build_context_graph(
            [column[is_visible].tolist() for column in links], metadata.texts | texts, [*nodes, *texts]
        )
        self.graph = TextGraph(context)
        self.node_indices = {name: index for index, name in enumerate(context.names)}
        try:
            rows = [self.parse_row(list(row)) for row in zip(*example_rows.endpoints, strict=True)]
        except InputError as error:
            raise InputError(f"among the examples, {error}") from error
        one_hot = encode_names(example_rows.labels, self.classes)[:, None] == np.arange(len(self.classes))
        self.prompt_labels = to_tensor(one_hot, model.networks[0].words.device)
        self.prompts = [encode_in_batches(network, self.graph, np.array(rows))[None] for network in model.networks]

    def parse_row(self, row: list[str]) -> list[int]:
        for name in row:
            if name not in self.node_indices:
                raise InputError(f"{quote_text(name)} is not in the graph")
        return [self.node_indices[name] for name in row]

    def predict_parsed_rows(self, rows: list[list[int]]) -> Columns:
        logits = np.vstack([self._predict_logits(np.array(batch)) for batch in batched(rows, MAX_BATCH_ROWS)])
        return to_prediction_columns(
            "multiclass", logits, temperature=self.model.metadata.temperature, classes=self.classes
        )

    @run_inference()
    def _predict_logits(self, endpoints: IntArray) -> FloatArray:
        logits = [
            network(prompts, self.prompt_labels, encode_in_batches(network, self.graph, endpoints)[None])
            for network, prompts in zip(self.model.networks, self.prompts, strict=True)
        ]
        return torch.cat(logits).mean(0).double().cpu().numpy()


def _read_examples(examples: RowSource, spec: FewShotSpec) -> FewShotRows:
    if is_file(examples):
        read_rows = read_edges if spec.on_edges else read_nodes
        example_rows = read_rows(Path(examples), trained_columns=spec.headings)
        if example_rows.dropped_rows:
            raise InputError(example_rows.dropped_rows[0].reason)
        return example_rows
    rows = to_text_rows(examples, TRIPLE_FIELDS if spec.on_edges else ("node", "label"))
    endpoints = [[row[index] for row in rows] for index in ((0, 2) if spec.on_edges else (0,))]
    return FewShotRows(
        endpoints=endpoints, labels=[row[1] for row in rows], row_numbers=np.arange(len(rows)), column_names=()
    )
