"""ESAN as a learner of single molecules: its training step and its outputs."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from graphtune.datasets.graphs.batches import split_by_cost
from graphtune.datasets.graphs.packed import PackedGraphs
from graphtune.datasets.pairs.data import Pairs
from graphtune.migrations import migrate_esan_weights
from graphtune.models.esan.bags import compute_bag_sizes, make_bags
from graphtune.models.esan.batches import EsanBatch, collate_bags
from graphtune.models.esan.network import Esan
from graphtune.models.pairs.scoring import fit_constant_output

BAG_SAMPLE_COUNT = 5
MAX_BATCH_NODES = 100_000


class EsanLearner(Esan):
    def prepare_inputs(self, graphs: PackedGraphs) -> PackedGraphs:
        return graphs

    def fit_scales(self, train: Pairs) -> None:
        super().fit_scales(train)
        if self.spec.task != "regression":
            # The output follows a batch norm, so only its bias can learn a rare class's rate, and slowly.
            self.out[-1].get_parameter("bias").data.copy_(torch.tensor(fit_constant_output(train)))

    def collate_batch(self, inputs: PackedGraphs, pairs: Pairs, draw: int | None = None) -> EsanBatch:
        """`draw` selects the sample of each bag. By default it is random."""
        draw = int(torch.randint(2**62, ())) if draw is None else draw
        bags = make_bags(inputs.select_graphs(pairs.first), self.policy, self.fraction, draw)
        conditions = self.standardise_values(pairs.conditions, self.extra_scale) if self.conditions else None
        return collate_bags(bags, self.config.layers, bool(self.sharing), conditions, next(self.parameters()))

    def compute_outputs(self, inputs: PackedGraphs, pairs: Pairs) -> Tensor:
        """Return the mean over several draws, if the bags are sampled."""
        draws, outputs = range(BAG_SAMPLE_COUNT if self.fraction < 1 else 1), []
        node_counts = (compute_bag_sizes(inputs, self.policy) * inputs.sizes)[pairs.first]
        for rows in split_by_cost(node_counts, MAX_BATCH_NODES):
            batches = (self.collate_batch(inputs, pairs.select_rows(rows), draw) for draw in draws)
            outputs.append(torch.stack([self(batch) for batch in batches]).mean(0))
        return torch.cat(outputs)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        return super().load_state_dict(migrate_esan_weights(state_dict, self.state_dict()), *args, **kwargs)
