"""Scores the saved PRODIGY model and its baselines on the test classes."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from graphtune.datasets.few_shot.data import SHOT_COUNT, FewShotData
from graphtune.datasets.graphs.packed import BoolArray, FloatArray
from graphtune.datasets.shards import DatasetMetadata
from graphtune.models.evaluation.comparison import WORST_ROW_COUNT, compare_with_baselines
from graphtune.models.family import EvaluationResult, Plot
from graphtune.models.prodigy.batches import TextGraph
from graphtune.models.prodigy.episodes import EpisodeEvaluator
from graphtune.models.prodigy.model import ProdigyModel
from graphtune.models.prodigy.network import Prodigy


def evaluate_model(
    model: ProdigyModel,
    data: FewShotData,
    metadata: DatasetMetadata,
    baseline_networks: Mapping[str, Prodigy] | None = None,
) -> EvaluationResult:
    graph, test = TextGraph(data.context), EpisodeEvaluator(data, "test")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        baselines = {
            "no pre-training": model.build_network(model.metadata.configs[0]).eval(),
            **(baseline_networks or {}),
        }
    hits = test.compute_hits(model.networks, graph)
    baseline_hits = {name: test.compute_hits([network], graph) for name, network in baselines.items()}
    accuracies = test.compute_accuracies(hits)
    baseline_accuracies = {name: test.compute_accuracies(baseline_hits[name]) for name in baselines}
    ways, classes = max(hits), np.unique(test.label)

    def compute_class_accuracies(is_correct: BoolArray) -> FloatArray:
        labels = test.label[test.rows[ways][..., 0]]
        return np.array([is_correct[labels == label].mean() for label in classes])

    class_accuracies = compute_class_accuracies(hits[ways])
    plotted_baseline = list(baselines)[-1]
    intervals = "; ".join(
        f"{name} {_format_intervals(values)}"
        for name, values in {"the model": accuracies, **baseline_accuracies}.items()
    )
    return EvaluationResult(
        **compare_with_baselines(
            lambda values, rows: test.compute_scores(values[rows]),
            accuracies,
            baseline_accuracies,
            np.arange(len(accuracies)),
            metadata.metric,
        ),
        val=model.score_ensemble(data),
        notes=[
            f"{len(accuracies)} episodes of {SHOT_COUNT} shots, at {', '.join(map(str, hits))} ways, "
            f"with 95% intervals: {intervals}. "
            f"The intervals are for these {len(classes)} test classes; another --seed holds out others."
        ],
        plot=Plot(
            x_label=f"{ways}-way accuracy on each class: {plotted_baseline} baseline",
            y_label="the model",
            x=compute_class_accuracies(baseline_hits[plotted_baseline][ways]).tolist(),
            y=class_accuracies.tolist(),
        ),
        worst=[
            {"class": data.spec.classes[classes[index]], f"{ways}-way accuracy": f"{class_accuracies[index]:.3f}"}
            for index in np.argsort(class_accuracies, kind="stable")[:WORST_ROW_COUNT]
        ],
    )


def _format_intervals(accuracies: FloatArray) -> str:
    """Format the mean and 95% margin of each column of `accuracies`."""
    margins = 1.96 * accuracies.std(0, ddof=1) / math.sqrt(len(accuracies))
    return ", ".join(f"{mean:.3f} ± {margin:.3f}" for mean, margin in zip(accuracies.mean(0), margins, strict=True))
