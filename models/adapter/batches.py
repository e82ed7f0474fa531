"""The adapter's inputs as tensors: each drug's molecule and its sampled neighbours in the knowledge graph."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from graphtune.datasets.graphs.batches import EnvironmentCollator, Environments, to_tensor
from graphtune.datasets.graphs.neighbours import NeighbourSampler
from graphtune.datasets.graphs.packed import IntArray
from graphtune.models.adapter.config import AdapterConfig
from graphtune.models.nn.sage import TreeIndex


@dataclass(frozen=True)
class ObservedGraph:
    graph: NeighbourSampler
    embedding_index: IntArray  # per node: its index among the training drugs, from 1, or 0 if it is new


@dataclass(frozen=True)
class MoleculeBatch:
    environments: Environments
    atom_to_environment: Tensor  # [atoms]
    first_atom: Tensor  # [drugs]


@dataclass(frozen=True)
class NeighbourBatch:
    trees: TreeIndex
    embedding_index: Tensor  # [tree nodes]


@dataclass(frozen=True)
class DrugBatch:
    """A view that the variant does not use is None."""

    molecules: MoleculeBatch | None
    neighbours: NeighbourBatch | None


def collate_drugs(
    config: AdapterConfig,
    collator: EnvironmentCollator,
    molecule_indices: IntArray,
    observed: ObservedGraph,
    nodes: IntArray,
    rng: np.random.Generator | None = None,
) -> DrugBatch:
    """Collate the drugs that are `molecule_indices` in `collator` and `nodes` in `observed`.

    Without `rng`, a node's sample of neighbours is deterministic.
    """
    device = collator.device
    molecules, neighbours = None, None
    if config.variant != "graph":
        atoms = collator.collate_environments(molecule_indices)
        molecules = MoleculeBatch(
            atoms, to_tensor(atoms.atom_to_environment, device), to_tensor(atoms.graph_offsets[:-1], device)
        )
    if config.variant != "molecule":
        trees = observed.graph.sample_trees(nodes, [config.neighbours], rng)
        neighbours = NeighbourBatch(
            TreeIndex.from_trees(trees, device), to_tensor(observed.embedding_index[trees.node], device)
        )
    return DrugBatch(molecules, neighbours)
