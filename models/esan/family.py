"""ESAN as the tuner sees it."""

import math

from graphtune.datasets.shards import DatasetMetadata, Shards
from graphtune.models.esan.config import EsanConfig
from graphtune.models.evaluation.published import load_published_result
from graphtune.models.family import PublishedResult
from graphtune.models.pairs.family import PairFamily

BYTES_PER_FEATURE = 40  # activations and their gradients, per node of a subgraph, layer and unit of `dim`
MAX_BASELINE_EXAMPLES = 100_000  # the most that the baseline trains on, so that it takes seconds


class EsanFamily(PairFamily[EsanConfig]):
    name, config_class, example_kind, baseline_trial_count = "esan", EsanConfig, "graphs", 1
    learner_path = "graphtune.models.esan.learner:EsanLearner"

    def get_baseline_configs(self, config: EsanConfig, metadata: DatasetMetadata) -> dict[str, EsanConfig]:
        epochs = min(config.epochs, math.ceil(MAX_BASELINE_EXAMPLES / metadata.counts["train"]))
        return {"plain GNN": config.model_copy(update={"variant": "plain", "schedule": "cosine", "epochs": epochs})}

    def estimate_memory_bytes(self, config: EsanConfig, shards: Shards) -> float:
        nodes = float((shards.tables["graphs"]["nodes"].to_numpy() ** 2).mean()) * config.fraction
        return config.batch_size * nodes * config.layers * config.dim * BYTES_PER_FEATURE

    def get_published_result(self, config: EsanConfig, metadata: DatasetMetadata) -> PublishedResult:
        bag = "" if config.variant == "plain" else f" {config.policy} {config.fraction:.0%}"
        return load_published_result(
            "esan", metadata, f"{config.variant} {config.encoder}{bag}", default_splits=("scaffold", "random")
        )
