"""Two small networks that see no graph: a tower per molecule on descriptors or on a fingerprint, and a joint head."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from graphtune.datasets.graphs.batches import to_tensor, to_tensors
from graphtune.datasets.graphs.packed import IntArray, PackedGraphs, concatenate_ranges
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.models.nn.descriptor_scale import DescriptorScaler
from graphtune.models.nn.embedding_sums import sum_bags
from graphtune.models.pairs.learners.config import FingerprintConfig, TowerConfig
from graphtune.models.pairs.learners.environments import build_count_matrix
from graphtune.models.pairs.learners.network import MixtureHead, MixtureIndex, PairNetwork


@dataclass(frozen=True)
class TowerBatch[Molecules]:
    molecules: list[Molecules]  # per tower, the features of its distinct molecules
    molecule_indices: list[Tensor]  # per tower, each row's index among those; a shared tower has both sides' rows
    conditions: Tensor | None
    mixtures: MixtureIndex | None


class FingerprintBatch(NamedTuple):
    buckets: Tensor  # [entries], molecule after molecule
    entry_counts: Tensor  # [molecules]
    counts: Tensor  # [entries]


class TowerNetwork[Inputs, Molecules](PairNetwork[Inputs, TowerBatch[Molecules]]):
    """For unordered pairs both molecules share one tower, and swapping them leaves the output exactly as it is."""

    config: TowerConfig
    output_layer_name = "out.1"

    def __init__(self, config: TowerConfig, spec: PairSpec) -> None:
        super().__init__(config, spec)
        width, self.roles = config.width, range(2 if spec.ordered else 1)
        # A quantity often grows with the molecule's size, which a norm would hide.
        norm = nn.Identity if spec.task == "regression" else nn.LayerNorm
        self.towers = nn.ModuleList(
            nn.Sequential(norm(width), nn.SiLU(), nn.Dropout(config.dropout), nn.Linear(width, width))
            for _ in self.roles
        )
        self.join = nn.Linear((1 + len(self.roles)) * width, width)
        self.conditions = nn.Linear(spec.condition_count, width, bias=False) if spec.extras else None
        self.hidden = nn.Sequential(nn.SiLU(), nn.Linear(width, width))
        self.out: nn.Module
        if spec.components:
            self.out = MixtureHead(width, spec.output_count)
        else:
            self.out = nn.Sequential(nn.SiLU(), nn.Linear(width, spec.output_count))

    def collate_molecules(self, inputs: Inputs, molecule_ids: IntArray) -> Molecules:
        raise NotImplementedError

    def embed_molecules(self, molecules: Molecules, role: int) -> Tensor:
        """Return [molecules, width]."""
        raise NotImplementedError

    def collate_batch(self, inputs: Inputs, pairs: Pairs) -> TowerBatch[Molecules]:
        mixtures = None
        if pairs.mixture:
            terms = pairs.expand_mixtures()
            pairs, mixtures = terms.pairs, self.collate_mixtures(terms)
        ids_by_tower = [pairs.first, pairs.second] if self.spec.ordered else [np.r_[pairs.first, pairs.second]]
        distinct_ids, indices = zip(*(np.unique(ids, return_inverse=True) for ids in ids_by_tower), strict=True)
        molecules = [self.collate_molecules(inputs, ids) for ids in distinct_ids]
        conditions = self.standardise_values(pairs.conditions, self.extra_scale) if self.conditions else None
        return TowerBatch(molecules, to_tensors(indices, self.device), conditions, mixtures)

    def forward(self, batch: TowerBatch[Molecules]) -> Tensor:
        vectors = [
            self.towers[role](self.embed_molecules(batch.molecules[role], role)).index_select(0, indices)
            for role, indices in enumerate(batch.molecule_indices)
        ]
        if self.spec.ordered:
            first, second = vectors
            joint = self.join(torch.cat([first * second, first, second], 1))
        else:
            first, second = vectors[0].chunk(2)
            joint = self.join(torch.cat([first * second, first + second], 1))
        if self.conditions:
            joint = joint + self.conditions(batch.conditions)
        joint = joint + self.hidden(joint)
        output: Tensor = self.out(joint, batch.mixtures) if batch.mixtures else self.out(joint)
        return output


class DescriptorNetwork(TowerNetwork[Tensor, Tensor]):
    def __init__(self, config: TowerConfig, spec: PairSpec) -> None:
        super().__init__(config, spec)
        self.scale = DescriptorScaler(spec.features.descriptors)
        self.embeddings = nn.ModuleList(
            nn.Sequential(nn.Dropout(config.input_dropout), nn.Linear(self.scale.output_dim, config.width))
            for _ in self.roles
        )

    def fit_scales(self, train: Pairs) -> None:
        super().fit_scales(train)
        self.scale.fit(train.graphs.descriptors[train.get_molecule_ids()])

    def copy_input_scaling(self, state: Mapping[str, Tensor], prefix: str) -> None:
        self.scale.copy_from(state, f"{prefix}scale.", [layers.get_parameter("1.weight") for layers in self.embeddings])

    def prepare_inputs(self, graphs: PackedGraphs) -> Tensor:
        scaled: Tensor = self.scale(to_tensor(graphs.descriptors.copy(), self.device))
        return scaled

    def collate_molecules(self, inputs: Tensor, molecule_ids: IntArray) -> Tensor:
        return inputs.index_select(0, to_tensor(molecule_ids, self.device))

    def embed_molecules(self, molecules: Tensor, role: int) -> Tensor:
        vectors: Tensor = self.embeddings[role](molecules)
        return vectors


class FingerprintNetwork(TowerNetwork[csr_array, FingerprintBatch]):
    config: FingerprintConfig

    def __init__(self, config: Any, spec: PairSpec) -> None:
        super().__init__(config, spec)
        self.table = nn.Parameter(0.01 * torch.randn(config.buckets, config.width))

    def prepare_inputs(self, graphs: PackedGraphs) -> csr_array:
        buckets = graphs.compute_colours(self.config.radius) % np.uint64(self.config.buckets)
        return build_count_matrix(graphs, buckets.astype(np.int64), self.config.buckets)

    def collate_molecules(self, inputs: csr_array, molecule_ids: IntArray) -> FingerprintBatch:
        first_entries = inputs.indptr[molecule_ids].astype(np.int64)
        entry_counts = inputs.indptr[molecule_ids + 1] - first_entries
        entries = concatenate_ranges(first_entries, entry_counts)
        buckets, sizes = to_tensors([inputs.indices[entries], entry_counts], self.device)
        return FingerprintBatch(buckets, sizes, to_tensor(inputs.data[entries], self.device).to(self.dtype))

    def embed_molecules(self, molecules: FingerprintBatch, role: int) -> Tensor:
        counts = nn.functional.dropout(molecules.counts, self.config.input_dropout, self.training)
        return sum_bags(self.table, molecules.buckets, molecules.entry_counts, counts)
