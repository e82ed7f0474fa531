"""A saved REST model, as `graphtune.load` returns it."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.triples.build import encode_names, open_triples, read_triples
from graphtune.datasets.triples.data import TRIPLE_FIELDS, Triples, TripleSpec
from graphtune.errors import InputError, quote_text
from graphtune.models.evaluation.metrics import compute_probabilities, to_class_logits
from graphtune.models.prediction.networks import NetworkMetadata, NetworkModel, fit_temperature_field
from graphtune.models.prediction.predictor import RowPredictor
from graphtune.models.prediction.saved_model import PredictOptions
from graphtune.models.prediction.tables import Columns, PredictedTable, RowSource, is_file, to_text_rows
from graphtune.models.rest.config import RestConfig
from graphtune.models.rest.learner import RankingEvaluator, create_scorer
from graphtune.models.rest.network import Rest
from graphtune.models.rest.ranking import NEGATIVE_COUNT, compute_ranking_scores, to_binary_examples
from graphtune.models.rest.subgraphs import KnowledgeGraph

WILDCARD = "?"
DEFAULT_TOP_K = 10


class RestMetadata(NetworkMetadata[RestConfig, TripleSpec]):
    temperature: float


class RestModel(NetworkModel[RestMetadata, Rest]):
    """`graphs` holds the known triples, as a file or a list. Its entities may be new; its relations may not."""

    metadata_class, display_name, row_name = RestMetadata, "REST", "triple"
    supported_options = ("graphs", "sheet", "top")
    output_columns, numeric_columns = ("prediction", "answers", "error"), ("prediction",)

    def build_network(self, config: RestConfig) -> Rest:
        return Rest(config, len(self.metadata.spec.relations))

    @staticmethod
    def score_split(networks: Sequence[Rest], data: Triples, split: str) -> dict[str, float]:
        evaluator = RankingEvaluator(data, split, NEGATIVE_COUNT if split == "test" else 1)
        return compute_ranking_scores(evaluator.predict_outputs(create_scorer(networks)))

    @staticmethod
    def fit_calibration(networks: Sequence[Rest], data: Triples) -> tuple[dict[str, Any], dict[str, bytes]]:
        output = RankingEvaluator(data, "val", negatives=1).predict_outputs(create_scorer(networks))
        labels, logits = to_binary_examples(output)
        return fit_temperature_field(to_class_logits(logits), labels), {}

    def predict_details(
        self, triples: Iterable[Sequence[Any]], graphs: RowSource | None = None, top: int = DEFAULT_TOP_K
    ) -> Columns:
        """Predict the probability of each (head, relation, tail), assuming one false triple for each true one.

        A triple with "?" in one field gets its `top` new `answers`, and the best one's probability.
        """
        return _RestPredictor(self, graphs, top).predict_rows(to_text_rows(triples, TRIPLE_FIELDS))

    def predict_table(self, file: Path, candidates: PredictOptions) -> PredictedTable:
        predictor = _RestPredictor(self, candidates.get("graphs"), candidates.get("top", DEFAULT_TOP_K))
        return predictor.predict_table(
            *open_triples(file, sheet=candidates.get("sheet"), trained_columns=self.metadata.spec.headings)
        )


class _RestPredictor(RowPredictor):
    """A model on one graph."""

    output_columns = RestModel.output_columns

    def __init__(self, model: RestModel, known_triples: RowSource | None, top: int) -> None:
        if known_triples is None:
            raise InputError("give the known triples with --graphs FILE")
        if top < 1:
            raise InputError(f"--top must be at least 1, not {top}")
        self.model, self.top_k = model, top
        relations = model.metadata.spec.relations
        heads, edge_relations, tails = _read_triple_columns(known_triples, model.metadata.spec)
        if unseen := sorted(set(edge_relations) - set(relations)):
            raise InputError(
                f"the graph has {len(unseen):,} relations not seen in training, such as {quote_text(unseen[0])}"
            )
        entities = sorted({*heads, *tails})
        self.names = (entities, relations, entities)
        self.codes = [{name: code for code, name in enumerate(names)} for names in self.names]
        self.known_triples = np.column_stack(
            [encode_names(*pair) for pair in zip((heads, edge_relations, tails), self.names, strict=True)]
        )
        self.graph = KnowledgeGraph(self.known_triples, len(entities), len(relations))

    def parse_row(self, row: list[str]) -> list[int]:
        """Return the codes of `row`, with -1 for a wildcard."""
        for field, codes, text in zip(TRIPLE_FIELDS, self.codes, row, strict=True):
            if text != WILDCARD and text not in codes:
                reason = "was not seen in training" if field == "relation" else "is not in the graph"
                raise InputError(f"{field} {quote_text(text)} {reason}")
        if row.count(WILDCARD) > 1:
            raise InputError(f"only one of head, relation and tail may be {WILDCARD}")
        return [-1 if text == WILDCARD else codes[text] for codes, text in zip(self.codes, row, strict=True)]

    def predict_parsed_rows(self, rows: list[list[int]]) -> Columns:
        triples = np.array(rows)
        complete_probabilities = iter(self._predict_probabilities(triples[(triples >= 0).all(1)]).tolist())
        columns: Columns = {"prediction": [], "answers": []}
        for row in rows:
            answers = None
            if -1 in row:
                answers, probability = self._rank_candidates(np.array(row), row.index(-1))
            else:
                probability = next(complete_probabilities)
            columns["prediction"].append(probability)
            columns["answers"].append(answers)
        return columns

    def _rank_candidates(self, triple: IntArray, wildcard_index: int) -> tuple[list[str], float | None]:
        """Return the `top_k` names at `wildcard_index` that give a new triple, and the highest probability."""
        is_match = (np.delete(self.known_triples, wildcard_index, 1) == np.delete(triple, wildcard_index)).all(1)
        excluded = np.r_[
            self.known_triples[is_match, wildcard_index], [] if wildcard_index == 1 else [triple[2 - wildcard_index]]
        ]
        candidates = np.setdiff1d(np.arange(len(self.names[wildcard_index])), excluded)
        triples = np.tile(triple, (len(candidates), 1))
        triples[:, wildcard_index] = candidates
        probabilities = self._predict_probabilities(triples)
        best = np.argsort(-probabilities, kind="stable")[: self.top_k]
        return [self.names[wildcard_index][code] for code in candidates[best]], float(probabilities[best[0]]) if len(
            best
        ) else None

    def _predict_probabilities(self, triples: IntArray) -> FloatArray:
        logits = create_scorer(self.model.networks)(self.graph, triples)
        return compute_probabilities(logits, self.model.metadata.temperature)[:, 1]


def _read_triple_columns(known_triples: RowSource, spec: TripleSpec) -> list[list[str]]:
    if is_file(known_triples):
        rows = read_triples(Path(known_triples), trained_columns=spec.headings)
        if rows.dropped_rows:
            raise InputError(rows.dropped_rows[0].reason)
        columns = rows.texts
    else:
        columns = [list(column) for column in zip(*to_text_rows(known_triples, TRIPLE_FIELDS), strict=True)]
    if not any(columns):
        raise InputError("the graph has no triples")
    return columns
