"""PRODIGY's `Family`."""

import math

from graphtune.datasets.few_shot.data import SHOT_COUNT, FewShotData
from graphtune.datasets.shards import DatasetMetadata, Shards
from graphtune.models.evaluation.published import load_published_result
from graphtune.models.family import Family, PublishedResult
from graphtune.models.prodigy.config import ProdigyConfig

BYTES_PER_FEATURE = 32  # per word bucket or sampled node, and unit of `dim`
MAX_BASELINE_EPISODES = 4000  # for the contrastive baseline


class ProdigyFamily(Family[ProdigyConfig]):
    name, config_class, data_class = "prodigy", ProdigyConfig, FewShotData
    example_kind, input_spec_key, baseline_trial_count = "classes", "on_edges", 1
    learner_path = "graphtune.models.prodigy.learner:ProdigyLearner"
    model_path = "graphtune.models.prodigy.model:ProdigyModel"
    evaluator_path = "graphtune.models.prodigy.assessment:evaluate_model"

    def get_baseline_configs(self, config: ProdigyConfig, metadata: DatasetMetadata) -> dict[str, ProdigyConfig]:
        epochs = min(config.epochs, math.ceil(MAX_BASELINE_EPISODES / config.episodes))
        return {"contrastive": config.model_copy(update={"variant": "contrastive", "epochs": epochs})}

    def estimate_memory_bytes(self, config: ProdigyConfig, shards: Shards) -> float:
        tree_size = config.neighbours * (1 + config.neighbours / 4) ** (config.layers - 1)
        return (
            (config.words + 2 * tree_size * (config.ways * SHOT_COUNT + config.batch_size))
            * config.dim
            * BYTES_PER_FEATURE
        )

    def get_published_result(self, config: ProdigyConfig, metadata: DatasetMetadata) -> PublishedResult:
        tasks = {0: " multi-task", 1: " neighbour matching"}.get(config.matching, "")  # type: ignore[call-overload]
        row = f"prodigy{tasks}" if config.variant == "prodigy" else config.variant
        return load_published_result("prodigy", metadata, row, default_splits=["classes"])
