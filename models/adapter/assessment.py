"""Scores the saved adapter and its baselines on the test rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.shards import DatasetMetadata
from graphtune.models.adapter.holdout import FEW_SHOT_EDGE_COUNT, ColdStartEvaluator
from graphtune.models.adapter.model import AdapterModel
from graphtune.models.adapter.network import Adapter
from graphtune.models.evaluation.comparison import WORST_ROW_COUNT, build_prediction_plot, compare_with_baselines
from graphtune.models.evaluation.metrics import compute_row_errors
from graphtune.models.family import EvaluationResult


def evaluate_model(
    model: AdapterModel, pairs: Pairs, metadata: DatasetMetadata, baseline_networks: Mapping[str, Adapter] | None = None
) -> EvaluationResult:
    test = ColdStartEvaluator(pairs, "test")
    query_pairs, logits = test.query_pairs, test.predict_outputs(model.networks)
    predictions: NDArray[Any] = logits.argmax(2)
    majority_class = np.bincount(pairs.select_split("train").target.astype(np.int64)).argmax()
    baselines = {"majority": np.full_like(predictions, majority_class)}
    baselines |= {
        name: test.predict_outputs([network]).argmax(2) for name, network in (baseline_networks or {}).items()
    }
    # The errors on a new drug's edges are correlated, so the bootstrap resamples drugs.
    is_first_known = test.observed_graphs[0].embedding_index[query_pairs.first] > 0
    new_drugs = np.where(is_first_known, query_pairs.second, query_pairs.first)
    errors = compute_row_errors("multiclass", query_pairs.target, logits[:, 1])
    worst_rows = []
    for index in np.argsort(-errors, kind="stable")[:WORST_ROW_COUNT]:
        true_type, predicted_type = pairs.spec.decode_labels(np.r_[query_pairs.target[index], predictions[index, 1]])
        worst_rows.append(
            {
                "row": str(query_pairs.row[index]),
                "first": query_pairs.names[query_pairs.first[index]],
                "second": query_pairs.names[query_pairs.second[index]],
                "known": true_type,
                "predicted": predicted_type,
            }
        )
    return EvaluationResult(
        **compare_with_baselines(test.compute_scores, predictions, baselines, new_drugs, metadata.metric),
        val=model.score_ensemble(pairs),
        notes=[
            f"{len(query_pairs):,} test interactions are scored twice: with none of a new drug's interactions "
            f"known, and with up to {FEW_SHOT_EDGE_COUNT} known. Accuracy is the mean of the two."
        ],
        plot=build_prediction_plot("multiclass", "", query_pairs.target, logits[:, 1]),
        worst=worst_rows,
    )
