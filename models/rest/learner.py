"""REST bound to its data, for the training loop."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
from torch import Tensor, nn

from graphtune.datasets.graphs.batches import split_by_cost, to_tensor
from graphtune.datasets.graphs.packed import BoolArray, FloatArray, IntArray
from graphtune.datasets.triples.data import Triples
from graphtune.models.device import run_inference
from graphtune.models.rest.config import RestConfig
from graphtune.models.rest.network import Rest, SubgraphTensors
from graphtune.models.rest.ranking import NEGATIVE_COUNT, compute_ranking_scores, corrupt_triples
from graphtune.models.rest.subgraphs import KnowledgeGraph

MAX_BATCH_EDGES = {"cpu": 40_000, "cuda": 2_000_000}  # in one micro-batch, to bound its memory
QUERY_BATCH_SIZE = 1024
HOLDOUT_GROUP_COUNT = 20  # in an epoch, each with its own copy of the graph
MAX_RANKED_TRIPLES = 2000  # a larger split is subsampled


class RankingEvaluator:
    """A split's triples, each with its head and with its tail corrupted, with a fixed seed."""

    def __init__(self, data: Triples, split: str, negatives: int) -> None:
        rng, queries = np.random.default_rng(0), data.select_queries(split)
        self.queries = queries.select_rows(np.sort(rng.permutation(len(queries))[:MAX_RANKED_TRIPLES]).repeat(2))
        self.graph = KnowledgeGraph(data.get_observed_triples(split), len(data.names), len(data.spec.relations))
        self.corrupted_side = np.tile([0, 2], len(self.queries) // 2)
        candidates, candidate_mask = corrupt_triples(
            self.queries.triple, self.corrupted_side, data.get_true_triples(split), NEGATIVE_COUNT, rng
        )
        self.candidates, self.candidate_mask = candidates[:, : 1 + negatives], candidate_mask[:, : 1 + negatives]

    def predict_outputs(self, scorer: Callable[[KnowledgeGraph, IntArray], FloatArray]) -> FloatArray:
        distinct, inverse = np.unique(self.candidates[self.candidate_mask], axis=0, return_inverse=True)
        output = np.full(self.candidate_mask.shape, np.nan)
        output[self.candidate_mask] = scorer(self.graph, distinct)[inverse]
        return output


@dataclass(frozen=True)
class RestBatch:
    triple_count: int
    # Subgraphs and their labels. Extracted lazily, since those of a whole batch may not fit in memory.
    micro_batches: Iterator[tuple[SubgraphTensors, Tensor]]


class RestLearner:
    def __init__(self, config: RestConfig, data: Triples, device: str) -> None:
        self.train, self.val = data.select_queries("train").triple, RankingEvaluator(data, "val", negatives=1)
        self.network = Rest(config, len(data.spec.relations)).to(device)
        self.steps_per_epoch = math.ceil(len(self.train) / config.batch_size)

    def iterate_batches(self, rng: np.random.Generator) -> Iterator[RestBatch]:
        """Remove each batch's triples from the graph, for their negatives too, since a test triple is never in it.

        If a triple were removed only from its own subgraph, the missing edge would leak its label.
        """
        sides = 2 * rng.integers(2, size=len(self.train))
        candidates, candidate_mask = corrupt_triples(self.train, sides, self.train, self.network.config.negatives, rng)
        batches = np.array_split(rng.permutation(len(candidates)), self.steps_per_epoch)
        for holdout_group in batched(batches, math.ceil(len(batches) / HOLDOUT_GROUP_COUNT)):
            observed_triples = np.delete(self.train, np.concatenate(holdout_group), 0)
            graph = KnowledgeGraph(observed_triples, self.val.graph.entity_count, self.val.graph.relation_count)
            for rows in holdout_group:
                yield self._collate_batch(graph, candidates[rows], candidate_mask[rows])

    def compute_losses(self, batch: RestBatch) -> dict[str, Tensor]:
        """Accumulate the gradient of each micro-batch but the last, whose backward pass is left to the caller."""
        loss = None
        for subgraphs, labels in batch.micro_batches:
            if loss is not None:
                loss.backward()
            logits = self.network(subgraphs)
            total = nn.functional.binary_cross_entropy_with_logits(logits, labels.to(logits.dtype), reduction="sum")
            loss = total / batch.triple_count + (0 if loss is None else loss.detach())
        assert loss is not None
        return {"loss": loss}

    def validate(self) -> dict[str, float]:
        return compute_ranking_scores(self.val.predict_outputs(create_scorer([self.network])))

    def _collate_batch(self, graph: KnowledgeGraph, candidates: IntArray, candidate_mask: BoolArray) -> RestBatch:
        labels = (np.nonzero(candidate_mask)[1] == 0).astype(np.float32)
        micro_batches = (
            (subgraphs, to_tensor(labels[rows], subgraphs.source.device))
            for rows, subgraphs in iterate_subgraph_batches(self.network, graph, candidates[candidate_mask])
        )
        return RestBatch(len(labels), micro_batches)


def iterate_subgraph_batches(
    network: Rest, graph: KnowledgeGraph, queries: IntArray
) -> Iterator[tuple[IntArray, SubgraphTensors]]:
    """Yield indices of `queries` and their subgraphs, in batches of about `MAX_BATCH_EDGES` edges."""
    config, device = network.config, network.relation.weight.device
    max_edges = MAX_BATCH_EDGES.get(device.type, MAX_BATCH_EDGES["cuda"])
    for indices in map(np.array, batched(range(len(queries)), QUERY_BATCH_SIZE)):
        block = queries[indices]
        if config.subgraph == "paths":
            members = graph.find_path_entities(block, config.hops)
        else:
            members = graph.find_neighbourhoods(block, config.hops, config.subgraph == "enclosing")
        for rows in split_by_cost(members @ graph.degree + 1, max_edges):
            subgraphs = graph.extract_subgraphs(block[rows], members[rows])
            yield indices[rows], SubgraphTensors.from_subgraphs(subgraphs, device)


def create_scorer(networks: Sequence[Rest]) -> Callable[[KnowledgeGraph, IntArray], FloatArray]:
    """Return a function from a graph and [queries, 3] to the mean logits of `networks`."""

    @run_inference()
    def predict_logits(graph: KnowledgeGraph, queries: IntArray) -> FloatArray:
        total = np.zeros(len(queries))
        for network in networks:
            for rows, subgraphs in iterate_subgraph_batches(network, graph, queries):
                total[rows] += network(subgraphs).cpu().numpy()
        return total / len(networks)

    return predict_logits
