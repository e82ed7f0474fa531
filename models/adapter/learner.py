"""The adapter bound to its data. To simulate the test, each drug is held out as new once in each epoch."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from graphtune.datasets.graphs.batches import EnvironmentCollator, to_tensor
from graphtune.datasets.graphs.neighbours import NeighbourSampler
from graphtune.datasets.graphs.packed import IntArray
from graphtune.datasets.pairs.data import Pairs
from graphtune.models.adapter.batches import DrugBatch, MoleculeBatch, ObservedGraph, collate_drugs
from graphtune.models.adapter.config import AdapterConfig
from graphtune.models.adapter.holdout import (
    FEW_SHOT_EDGE_COUNT,
    ColdStartEvaluator,
    build_embedding_index,
    sample_support_edges,
    to_edge_array,
)
from graphtune.models.adapter.network import MESSAGE_PASSING_STEPS, MOTIF_BUCKET_COUNT, Adapter

HOLDOUT_GROUP_COUNT = 20  # in an epoch
# Each held-out drug draws one of these as its number of observed edges.
SUPPORT_EDGE_COUNTS = (0, 0, 0, 1, 3, FEW_SHOT_EDGE_COUNT, FEW_SHOT_EDGE_COUNT, 2 * FEW_SHOT_EDGE_COUNT)
HIDDEN_EDGE_FRACTION = 0.1  # of the edges among a step's known drugs, so that such pairs can be predicted too
MAX_CONTRASTIVE_DRUGS = 48  # in a step
CONTRAST_SCALE = 10


@dataclass(frozen=True)
class AdapterBatch:
    drugs: DrugBatch
    endpoints: Tensor  # [2, edges]: indices of drugs
    edge_types: Tensor  # [edges]
    first_view_mask: Tensor  # [drugs, 1]: False where the molecule view is zeroed
    linked_drugs: Tensor  # the drugs that have an observed edge, shuffled
    motif_targets: Tensor | None  # [linked drugs, motif buckets], or None if the step has no graph loss


class AdapterLearner:
    def __init__(self, config: AdapterConfig, pairs: Pairs, device: str) -> None:
        self.config, self.device = config, torch.device(device)
        self.train, self.val = pairs.select_split("train"), ColdStartEvaluator(pairs, "val")
        self.embedding_index, self.edges = build_embedding_index(self.train), to_edge_array(self.train)
        self.drugs = np.flatnonzero(self.embedding_index)
        self.network = Adapter(config, pairs.spec, len(self.drugs)).to(device)
        self.collator = EnvironmentCollator(pairs.graphs, MESSAGE_PASSING_STEPS, self.device)
        self.holdout_group_count = min(HOLDOUT_GROUP_COUNT, len(self.drugs))
        self.block_count = math.ceil(len(self.drugs) / config.batch_size)
        self.steps_per_epoch = self.holdout_group_count * self.block_count

    def iterate_batches(self, rng: np.random.Generator) -> Iterator[AdapterBatch]:
        for observed, edges in self.iterate_holdouts(rng):
            yield self._collate_batch(observed, edges, rng)

    def iterate_holdouts(self, rng: np.random.Generator) -> Iterator[tuple[ObservedGraph, IntArray]]:
        """Yield each step's observed graph and its [edges, 3] to score, none of which is in that graph."""
        train, node_count = self.train, len(self.embedding_index)
        for held_out_drugs in np.array_split(rng.permutation(self.drugs), self.holdout_group_count):
            is_new = np.isin(np.arange(node_count), held_out_drugs)
            node_block = rng.permutation(node_count) % self.block_count
            is_group_hidden = rng.random(train.group.max() + 1) < HIDDEN_EDGE_FRACTION
            is_hidden = (node_block[train.first] == node_block[train.second]) & is_group_hidden[train.group]
            is_support = sample_support_edges(train, is_new, rng.choice(SUPPORT_EDGE_COUNTS, node_count), rng)
            is_scored = (is_new[train.first] | is_new[train.second] | is_hidden) & ~is_support
            graph = NeighbourSampler(self.edges[~is_scored], node_count, len(train.spec.classes))
            observed = ObservedGraph(graph, np.where(is_new, 0, self.embedding_index))
            edges = self.edges[is_scored]
            edge_block = node_block[np.where(is_new[train.first], train.second, train.first)[is_scored]]
            for block in np.unique(edge_block):
                yield observed, edges[edge_block == block]

    def compute_losses(self, batch: AdapterBatch) -> dict[str, Tensor]:
        network, config = self.network, self.config
        views = network.encode_views(batch.drugs)
        drugs = network([views[0] * batch.first_view_mask, *views[1:]])
        losses = {"prediction": nn.functional.cross_entropy(network.head(drugs, batch.endpoints), batch.edge_types)}
        if batch.motif_targets is not None:
            type_loss = nn.functional.cross_entropy(network.graph_head(views[1], batch.endpoints), batch.edge_types)
            motif_logits = network.motifs(views[1][batch.linked_drugs])
            motif_loss = nn.functional.binary_cross_entropy_with_logits(motif_logits, batch.motif_targets)
            losses["graph_loss"] = type_loss + motif_loss
        if network.join and config.contrast and len(batch.linked_drugs):
            rows = batch.linked_drugs[:MAX_CONTRASTIVE_DRUGS]
            tokens = network.join(torch.cat([view[rows] for view in views]))
            losses["contrast"] = compute_contrastive_loss(*tokens.chunk(2))
        weights = {"prediction": 1, "graph_loss": config.graph_loss, "contrast": config.contrast}
        return losses | {"loss": torch.stack([weights[name] * loss for name, loss in losses.items()]).sum()}

    def validate(self) -> dict[str, float]:
        return self.val.evaluate([self.network])

    def _collate_batch(self, observed: ObservedGraph, edges: IntArray, rng: np.random.Generator) -> AdapterBatch:
        config, device = self.config, self.device
        head, edge_types, tail = edges.T
        nodes, endpoints = np.unique(np.stack([head, tail]), return_inverse=True)
        drugs = collate_drugs(config, self.collator, nodes, observed, nodes, rng)
        is_linked = observed.graph.degree[nodes] > 0
        # The molecule GNN memorises the held-out drugs, so without masking the graph view would go unused.
        is_masked = (observed.embedding_index[nodes] == 0) & is_linked & (rng.random(len(nodes)) < config.blind)
        linked_drugs = to_tensor(rng.permutation(np.flatnonzero(is_linked)), device)
        motif_targets = None
        if drugs.molecules is None or drugs.neighbours is None:
            is_masked[:] = False
        elif config.graph_loss and is_linked.any():
            motif_targets = _build_motif_targets(drugs.molecules)[linked_drugs]
        return AdapterBatch(
            drugs,
            to_tensor(endpoints, device),
            to_tensor(edge_types, device),
            to_tensor(~is_masked[:, None], device),
            linked_drugs,
            motif_targets,
        )


def compute_contrastive_loss(first: Tensor, second: Tensor) -> Tensor:
    """Return the symmetric InfoNCE of two [drugs, tokens, dim]. Similarity is the mean cosine over all tokens."""
    left, right = (nn.functional.normalize(tokens, dim=-1).flatten(1) for tokens in (first, second))
    similarity = CONTRAST_SCALE / first.shape[1] * left @ right.T
    labels = torch.arange(len(first), device=first.device)
    return (nn.functional.cross_entropy(similarity, labels) + nn.functional.cross_entropy(similarity.T, labels)) / 2


def _build_motif_targets(molecules: MoleculeBatch) -> Tensor:
    """Return [drugs, motif buckets]: 1 where an atom's environment of radius 1 hashes to the bucket."""
    atom_counts = np.diff(molecules.environments.graph_offsets)
    motifs = molecules.environments.colours[molecules.atom_to_environment, 1] % MOTIF_BUCKET_COUNT
    drug_index = to_tensor(np.repeat(np.arange(len(atom_counts)), atom_counts), motifs.device)
    targets = molecules.environments.values.new_zeros(len(atom_counts), MOTIF_BUCKET_COUNT)
    return targets.index_put_((drug_index, motifs), targets.new_ones(()))
