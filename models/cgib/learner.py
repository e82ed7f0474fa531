"""CGIB as a pair learner: its batches, and the scores of its gate."""

import numpy as np

from graphtune.datasets.graphs.batches import EnvironmentCollator, to_tensor
from graphtune.datasets.graphs.packed import PackedGraphs
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.models.cgib.batches import (
    CgibBatch,
    CgibInputs,
    PairLayout,
    collate_molecules,
    collate_side,
    plan_passes,
)
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.cgib.gate_check import MAX_SAMPLE_ROWS, check_gate
from graphtune.models.cgib.network import Cgib
from graphtune.models.device import run_inference
from graphtune.models.pairs.learners.contract import GateChecks

PAIR_INFERENCE_BATCH_SIZE = 65_536  # each distinct molecule of a batch is encoded once


class CgibLearner(Cgib):
    def __init__(self, config: CgibConfig, spec: PairSpec) -> None:
        super().__init__(config, spec)
        if not spec.components:
            self.inference_batch_size = PAIR_INFERENCE_BATCH_SIZE

    def prepare_inputs(self, graphs: PackedGraphs) -> CgibInputs:
        descriptors = [
            branch.scale(to_tensor(graphs.descriptors.copy(), self.device)) if branch.describe else None
            for branch in map(self.get_branch, range(len(self.roles)))
        ]
        return CgibInputs(EnvironmentCollator(graphs, self.config.layers, self.device), descriptors)

    def collate_batch(self, inputs: CgibInputs, pairs: Pairs) -> CgibBatch:
        mixtures, dim = None, self.config.dim
        if pairs.mixture:
            terms = pairs.expand_mixtures()
            pairs, mixtures = terms.pairs, self.collate_mixtures(terms)
        ids_by_branch = [np.r_[pairs.first, pairs.second]] if self.config.shared else [pairs.first, pairs.second]
        graph_ids, indices = zip(*(np.unique(ids, return_inverse=True) for ids in ids_by_branch), strict=True)
        molecules = [
            collate_molecules(inputs.collator, ids, dim, descriptors, self.training)
            for ids, descriptors in zip(graph_ids, inputs.descriptors, strict=True)
        ]
        sides = list(zip((molecules[0], molecules[-1]), np.concatenate(indices).reshape(2, -1), strict=True))
        sizes, conditions, passes = [batch.count_atoms(ids) for batch, ids in sides], pairs.conditions, []
        for groups in plan_passes(sizes, dim, self.device, self.training):
            first, second = (
                collate_side(batch, [ids[g] for g in groups], self.device, self.dtype) for batch, ids in sides
            )
            rows = np.concatenate(groups)
            passes.append(
                PairLayout(rows, (first, second), self.standardise_values(conditions[rows], self.extra_scale))
            )
        inverse_order = np.concatenate([layout.rows for layout in passes]).argsort()
        return CgibBatch(molecules, passes, to_tensor(inverse_order, self.device), mixtures)

    @run_inference()
    def check_gates(self, pairs: Pairs) -> GateChecks:
        if self.spec.components or self.spec.targets:
            return [None, None]  # the check needs one output for each pair
        rows = pairs.get_split_indices("val")
        rows = np.random.default_rng(0).permutation(rows[~pairs.is_bound[rows]])[:MAX_SAMPLE_ROWS]
        if not len(rows):
            return [None, None]
        held_out = pairs.select_rows(rows)
        batch = self.collate_batch(self.prepare_inputs(pairs.graphs), held_out)
        targets = [held_out.target[layout.rows] for layout in batch.passes]
        passes = list(zip(targets, self.iterate_passes(batch), strict=True))
        # In an unordered pair, either molecule can take the gated side.
        sides = (0, 1 if pairs.spec.ordered else 0)
        gates = {side: check_gate(self, passes, side) for side in set(sides) & set(self.gated_sides)}
        return [gates.get(side) for side in sides]

    @run_inference()
    def score_atoms(self, pair: Pairs, side: int) -> list[float]:
        [ungated] = self.iterate_passes(self.collate_batch(self.prepare_inputs(pair.graphs), pair))
        return list(self.get_branch(side).gate(ungated.sides[side].atoms).double().sigmoid().tolist())
