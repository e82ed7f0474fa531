"""Cold-start evaluation. The observed graph never contains a scored edge."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from graphtune.datasets.graphs.batches import EnvironmentCollator, split_by_cost, to_tensor
from graphtune.datasets.graphs.neighbours import NeighbourSampler
from graphtune.datasets.graphs.packed import BoolArray, FloatArray, IntArray, PackedGraphs, compute_offsets
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.adapter.batches import ObservedGraph, collate_drugs
from graphtune.models.adapter.network import MESSAGE_PASSING_STEPS, Adapter
from graphtune.models.device import run_inference

FEW_SHOT_EDGE_COUNT = 5  # known edges of a new drug
MAX_BATCH_ATOMS = 100_000
MAX_BATCH_PAIRS = 16_384


def to_edge_array(pairs: Pairs) -> IntArray:
    return np.column_stack([pairs.first, pairs.target.astype(np.int64), pairs.second])


def build_embedding_index(train: Pairs) -> IntArray:
    is_trained = np.isin(np.arange(len(train.names)), np.r_[train.first, train.second])
    return np.where(is_trained, is_trained.cumsum(), 0)


def sample_support_edges(pairs: Pairs, is_new: BoolArray, quota: IntArray, rng: np.random.Generator) -> BoolArray:
    """Mask the rows that join each `is_new` drug to `quota` known drugs, but to at most half of its partners."""
    rows = np.flatnonzero(is_new[pairs.first] != is_new[pairs.second])
    rows = rng.permutation(rows[np.unique(pairs.group[rows], return_index=True)[1]])
    new_drug = np.where(is_new[pairs.first[rows]], pairs.first[rows], pairs.second[rows])
    order, partner_counts = np.argsort(new_drug, kind="stable"), np.bincount(new_drug, minlength=len(is_new))
    rank = np.arange(len(rows)) - compute_offsets(partner_counts)[new_drug[order]]
    is_selected = rank < np.minimum(quota, partner_counts // 2)[new_drug[order]]
    return np.isin(pairs.group, pairs.group[rows[order][is_selected]])


class ColdStartEvaluator:
    """A split's edges, scored twice: with no edge of its new drugs known, and with a few, which are never scored."""

    def __init__(self, pairs: Pairs, split: str) -> None:
        train, held_out = pairs.select_split("train"), pairs.select_split(split)
        embedding_index, edges = build_embedding_index(train), to_edge_array(train)
        is_support = sample_support_edges(
            held_out, embedding_index == 0, np.full(len(embedding_index), FEW_SHOT_EDGE_COUNT), np.random.default_rng(0)
        )
        self.query_pairs = held_out.select_rows(np.flatnonzero(~is_support))
        self.observed_graphs = [
            ObservedGraph(
                NeighbourSampler(observed_edges, len(embedding_index), len(pairs.spec.classes)), embedding_index
            )
            for observed_edges in (edges, np.r_[edges, to_edge_array(held_out)[is_support]])
        ]

    def predict_outputs(self, networks: Sequence[Adapter]) -> FloatArray:
        """Return [edges, 2, types] logits: zero-shot, then few-shot."""
        nodes, endpoints = np.unique(np.stack([self.query_pairs.first, self.query_pairs.second]), return_inverse=True)
        molecules = self.query_pairs.graphs.select_graphs(nodes)
        return np.stack(
            [predict_logits(networks, molecules, observed, nodes, endpoints) for observed in self.observed_graphs], 1
        )

    def compute_scores(self, predictions: NDArray[Any], rows: IntArray | slice = slice(None)) -> dict[str, float]:
        """`predictions` is [edges, 2]."""
        zero_shot, few_shot = np.mean(predictions[rows] == self.query_pairs.target[rows, None], 0).tolist()
        return {"accuracy": (zero_shot + few_shot) / 2, "accuracy_none": zero_shot, "accuracy_few": few_shot}

    def evaluate(self, networks: Sequence[Adapter]) -> dict[str, float]:
        output = self.predict_outputs(networks)
        finite = np.isfinite(output).all()
        return self.compute_scores(output.argmax(2)) if finite else {"accuracy": np.nan}


@run_inference()
def predict_logits(
    networks: Sequence[Adapter], molecules: PackedGraphs, observed: ObservedGraph, nodes: IntArray, endpoints: IntArray
) -> FloatArray:
    """Return the mean [pairs, types] logits of `networks`. `endpoints` [2, pairs] indexes `nodes` and `molecules`."""
    device = networks[0].motifs.weight.device
    collator = EnvironmentCollator(molecules, MESSAGE_PASSING_STEPS, device)
    pair_batches = to_tensor(endpoints, device).split(MAX_BATCH_PAIRS, 1)
    logits = []
    for network in networks:
        drug_batches = (
            collate_drugs(network.config, collator, indices, observed, nodes[indices])
            for indices in split_by_cost(molecules.sizes, MAX_BATCH_ATOMS)
        )
        drugs = torch.cat([network(network.encode_views(batch)) for batch in drug_batches])
        logits.append(torch.cat([network.head(drugs, batch) for batch in pair_batches]).cpu().numpy())
    return np.asarray(np.mean(logits, 0))
