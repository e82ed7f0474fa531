"""PRODIGY's pre-training, for the training loop."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from graphtune.datasets.few_shot.data import SHOT_COUNT, FewShotData
from graphtune.datasets.graphs.packed import IntArray
from graphtune.models.prodigy.batches import Augmentation, DataGraphs, TextGraph, collate_data_graphs
from graphtune.models.prodigy.config import ProdigyConfig
from graphtune.models.prodigy.episodes import (
    EpisodeEvaluator,
    classify_queries,
    sample_matching_episode,
    sample_multi_task_episode,
)
from graphtune.models.prodigy.network import Prodigy


@dataclass(frozen=True)
class Episode:
    graphs: DataGraphs
    class_count: int


class ProdigyLearner:
    def __init__(self, config: ProdigyConfig, data: FewShotData, device: str) -> None:
        self.config, self.device = config, torch.device(device)
        self.train, self.val = data.select_split("train"), EpisodeEvaluator(data, "val")
        self.graph = TextGraph(data.context)
        self.rows_by_class = self.train.group_by_class()
        self.network = Prodigy(config, data.spec.on_edges).to(device)
        self.steps_per_epoch = config.episodes

    def iterate_batches(self, rng: np.random.Generator) -> Iterator[Episode]:
        for _ in range(self.steps_per_epoch):
            if self.config.variant == "contrastive":
                yield self._sample_contrastive_episode(rng)
            else:
                yield self._sample_episode(rng)

    def compute_losses(self, batch: Episode) -> dict[str, Tensor]:
        examples, class_count = self.network.encode_examples(batch.graphs), batch.class_count
        if self.config.variant == "contrastive":
            prompt_labels = torch.eye(class_count, dtype=torch.bool, device=self.device)
            logits = self.network(examples[None, :class_count], prompt_labels, examples[None, class_count:])
        else:
            logits = classify_queries(self.network, examples.unflatten(0, (1, class_count, -1)))
        logits = logits.flatten(0, -2)
        labels = torch.arange(class_count, device=self.device).repeat_interleave(len(logits) // class_count)
        return {"loss": nn.functional.cross_entropy(logits, labels)}

    def validate(self) -> dict[str, float]:
        return self.val.evaluate([self.network], self.graph)

    def _sample_episode(self, rng: np.random.Generator) -> Episode:
        """Sample the shots and then the queries of each class in turn."""
        config, on_edges = self.config, self.train.spec.on_edges
        hidden_relations = np.zeros(0, np.int64)
        if rng.random() < config.matching:
            query_count = math.ceil(config.batch_size / config.ways)
            endpoints = sample_matching_episode(self.graph.neighbours, config.ways, query_count, on_edges, rng)
        else:
            # An episode's relations are hidden from the graph, as held-out ones are, so it takes at most a third.
            ways = max(2, min(config.ways, len(self.rows_by_class) // (3 if on_edges else 1)))
            rows = sample_multi_task_episode(self.rows_by_class, ways, math.ceil(config.batch_size / ways), rng)
            endpoints = self.train.endpoints[rows]
            if on_edges:
                hidden_relations = self.train.label[rows[:, 0]]
        graphs = self._collate_graphs(np.concatenate(endpoints), config.augmentation, hidden_relations, rng)
        return Episode(graphs, len(endpoints))

    def _sample_contrastive_episode(self, rng: np.random.Generator) -> Episode:
        """Sample two views of each example, which is its own class. The graph count equals a normal episode's."""
        example_count = min(len(self.train), (self.config.ways * SHOT_COUNT + self.config.batch_size) // 2)
        endpoints = self.train.endpoints[rng.choice(len(self.train), example_count, replace=False)]
        graphs = self._collate_graphs(np.r_[endpoints, endpoints], "both", np.zeros(0, np.int64), rng)
        return Episode(graphs, example_count)

    def _collate_graphs(
        self, endpoints: IntArray, augmentation_name: str, hidden_relations: IntArray, rng: np.random.Generator
    ) -> DataGraphs:
        is_hidden = np.isin(np.arange(len(self.train.spec.relations)), hidden_relations)
        augmentation = Augmentation(
            rng,
            hidden_edge_types=np.tile(is_hidden, 2),
            drop_rate=self.config.rate if augmentation_name in ("drop", "both") else 0,
            mask_rate=self.config.rate if augmentation_name in ("mask", "both") else 0,
        )
        return collate_data_graphs(self.config, self.graph, endpoints, self.device, augmentation)
