"""Scores the saved REST model and its baselines on the test triples."""

from itertools import batched

import numpy as np

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.datasets.shards import DatasetMetadata
from graphtune.datasets.triples.data import TRIPLE_FIELDS, Triples
from graphtune.models.evaluation.comparison import WORST_ROW_COUNT, build_prediction_plot, compare_with_baselines
from graphtune.models.family import EvaluationResult
from graphtune.models.rest.learner import QUERY_BATCH_SIZE, RankingEvaluator, create_scorer
from graphtune.models.rest.model import RestModel
from graphtune.models.rest.ranking import NEGATIVE_COUNT, compute_ranking_scores, compute_ranks, to_binary_examples
from graphtune.models.rest.subgraphs import KnowledgeGraph


def evaluate_model(model: RestModel, data: Triples, metadata: DatasetMetadata) -> EvaluationResult:
    test, scorer = RankingEvaluator(data, "test", NEGATIVE_COUNT), create_scorer(model.networks)
    output = test.predict_outputs(scorer)
    baselines = {"constant": 0 * output, "closeness": test.predict_outputs(_score_neighbourhood_overlap)}
    ranks, names = compute_ranks(output), test.queries.decode_names()
    worst = [
        {field: names[field][row] for field in TRIPLE_FIELDS}
        | {"corrupted": TRIPLE_FIELDS[test.corrupted_side[row]], "rank": f"{ranks[row]:g}"}
        for row in np.argsort(-ranks, kind="stable")[:WORST_ROW_COUNT]
    ]
    incomplete_fraction = np.mean(~test.candidate_mask.all(1))
    return EvaluationResult(
        **compare_with_baselines(
            lambda logits, rows: compute_ranking_scores(logits[rows]),
            output,
            baselines,
            test.queries.row,
            metadata.metric,
        ),
        val=model.score_ensemble(data),
        notes=[
            f"{len(output) // 2:,} test triples are each ranked against {NEGATIVE_COUNT} false heads and as many tails."
            + (
                f" For {incomplete_fraction:.0%} of these lists the graph has fewer, which raises every score."
                if incomplete_fraction
                else ""
            )
        ],
        plot=build_prediction_plot("binary", "", *to_binary_examples(output)),
        worst=worst,
    )


def _score_neighbourhood_overlap(graph: KnowledgeGraph, queries: IntArray) -> FloatArray:
    """A baseline that ignores relations: the Jaccard index of the endpoints' neighbourhoods, at one hop plus at two."""

    def compute_overlap(batch: IntArray, hops: int) -> FloatArray:
        intersection = graph.find_neighbourhoods(batch, hops, enclosing=True).sum(1) - 2  # without the endpoints
        return np.asarray(intersection / graph.find_neighbourhoods(batch, hops, enclosing=False).sum(1))

    batches = map(np.array, batched(queries, QUERY_BATCH_SIZE))
    return np.concatenate([compute_overlap(batch, 1) + compute_overlap(batch, 2) for batch in batches])
