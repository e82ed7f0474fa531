"""Few-shot episodes: some classes, three labelled examples of each, and queries."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from graphtune.datasets.few_shot.data import SHOT_COUNT, FewShotData
from graphtune.datasets.graphs.neighbours import NeighbourSampler
from graphtune.datasets.graphs.packed import BoolArray, FloatArray, IntArray
from graphtune.models.device import run_inference
from graphtune.models.prodigy.batches import TextGraph, collate_data_graphs
from graphtune.models.prodigy.network import Prodigy

WAY_COUNTS = (5, 10, 20)
EPISODE_COUNTS = {"val": 100, "test": 500}
QUERIES_PER_CLASS = 4
MAX_EXAMPLES_PER_CLASS = 100  # examples of a held-out class, from which its episodes draw
ENCODING_BATCH_SIZE = 256


def sample_multi_task_episode(
    classes: Sequence[IntArray], ways: int, query_count: int, rng: np.random.Generator
) -> IntArray:
    """Return [ways, shots + queries] row indices. A small class repeats its queries, but never uses a prompt."""
    episode = []
    for class_index in rng.choice(len(classes), ways, replace=False).tolist():
        rows = rng.choice(classes[class_index], min(len(classes[class_index]), SHOT_COUNT + query_count), replace=False)
        episode.append(np.r_[rows[:SHOT_COUNT], np.resize(rows[SHOT_COUNT:], query_count)])
    return np.array(episode)


def sample_matching_episode(
    graph: NeighbourSampler, ways: int, query_count: int, on_edges: bool, rng: np.random.Generator
) -> IntArray:
    """Return [ways, shots + queries, endpoints]. A class is the ends of two-step random walks from one node."""
    linked = np.flatnonzero(graph.degree)
    centres = rng.choice(linked, min(ways, len(linked)), replace=False)[:, None].repeat(SHOT_COUNT + query_count, 1)
    nodes = graph.sample_neighbour(graph.sample_neighbour(centres, rng), rng)
    return np.stack([nodes, graph.sample_neighbour(nodes, rng)] if on_edges else [nodes], -1)


def classify_queries(network: Prodigy, examples: Tensor) -> Tensor:
    """Map `examples` [episodes, ways, shots + queries, dim] to [episodes, ways, queries, ways] logits."""
    ways = examples.shape[1]
    prompts, queries = examples[:, :, :SHOT_COUNT].flatten(1, 2), examples[:, :, SHOT_COUNT:].flatten(1, 2)
    prompt_labels = torch.eye(ways, dtype=torch.bool, device=examples.device).repeat_interleave(SHOT_COUNT, 0)
    logits: Tensor = network(prompts, prompt_labels, queries)
    return logits.view(len(examples), ways, -1, ways)


@run_inference()
def encode_in_batches(network: Prodigy, graph: TextGraph, endpoints: IntArray) -> Tensor:
    batches = (
        collate_data_graphs(network.config, graph, np.array(batch), network.words.device)
        for batch in batched(endpoints, ENCODING_BATCH_SIZE)
    )
    return torch.cat([network.encode_examples(batch) for batch in batches])


class EpisodeEvaluator:
    """Fixed episodes of a split, at each of `WAY_COUNTS` for which it has enough classes."""

    def __init__(self, data: FewShotData, split: str) -> None:
        rng, held_out = np.random.default_rng(0), data.select_split(split)
        classes = [rng.permutation(rows)[:MAX_EXAMPLES_PER_CLASS] for rows in held_out.group_by_class()]
        way_counts = [ways for ways in WAY_COUNTS if ways <= len(classes)] or [len(classes)]
        episodes = {
            ways: np.array(
                [sample_multi_task_episode(classes, ways, QUERIES_PER_CLASS, rng) for _ in range(EPISODE_COUNTS[split])]
            )
            for ways in way_counts
        }
        used_rows = np.unique(np.concatenate([rows.ravel() for rows in episodes.values()]))
        self.endpoints, self.label = held_out.endpoints[used_rows], held_out.label[used_rows]
        self.rows = {ways: np.searchsorted(used_rows, rows) for ways, rows in episodes.items()}

    @run_inference()
    def predict_logits(self, networks: Sequence[Prodigy], graph: TextGraph) -> dict[int, FloatArray]:
        """Return the mean [episodes, ways, queries, ways] logits of `networks`, by number of ways."""
        total = {ways: np.zeros((len(rows), ways, QUERIES_PER_CLASS, ways)) for ways, rows in self.rows.items()}
        for network in networks:
            examples = encode_in_batches(network, graph, self.endpoints)
            for ways, rows in self.rows.items():
                parts = [
                    classify_queries(network, examples[torch.from_numpy(batch)]) for batch in np.array_split(rows, 20)
                ]
                total[ways] += torch.cat(parts).cpu().numpy() / len(networks)
        return total

    def compute_hits(self, networks: Sequence[Prodigy], graph: TextGraph) -> dict[int, BoolArray]:
        """Return whether each of [episodes, ways, queries] is classified correctly, by number of ways."""
        return {
            ways: x.argmax(-1) == np.arange(ways)[:, None] for ways, x in self.predict_logits(networks, graph).items()
        }

    def compute_accuracies(self, hits: dict[int, BoolArray]) -> FloatArray:
        """Return [episodes, numbers of ways]."""
        return np.column_stack([is_correct.mean((1, 2)) for is_correct in hits.values()])

    def compute_scores(self, accuracies: FloatArray) -> dict[str, float]:
        scores_by_ways = {
            f"accuracy_{ways}_way": float(x) for ways, x in zip(self.rows, accuracies.mean(0), strict=True)
        }
        return {"accuracy": float(accuracies.mean())} | (scores_by_ways if len(scores_by_ways) > 1 else {})

    def evaluate(self, networks: Sequence[Prodigy], graph: TextGraph) -> dict[str, float]:
        return self.compute_scores(self.compute_accuracies(self.compute_hits(networks, graph)))
