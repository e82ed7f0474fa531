"""REST's `Family`."""

from graphtune.datasets.shards import DatasetMetadata, Shards
from graphtune.datasets.triples.data import Triples
from graphtune.models.evaluation.published import load_published_result
from graphtune.models.family import Family, PublishedResult
from graphtune.models.rest.config import RestConfig

MAX_BATCH_BYTES = 2e8  # of a micro-batch's activations on a GPU, per layer and unit of `dim`


class RestFamily(Family[RestConfig]):
    name, config_class, data_class = "rest", RestConfig, Triples
    example_kind, input_spec_key = "triples", "relations"
    learner_path = "graphtune.models.rest.learner:RestLearner"
    model_path = "graphtune.models.rest.model:RestModel"
    evaluator_path = "graphtune.models.rest.assessment:evaluate_model"

    def estimate_memory_bytes(self, config: RestConfig, shards: Shards) -> float:
        return (
            config.layers * config.dim * min(MAX_BATCH_BYTES, 400 * config.batch_size * shards.metadata.counts["train"])
        )

    def get_published_result(self, config: RestConfig, metadata: DatasetMetadata) -> PublishedResult:
        return load_published_result("rest", metadata, f"{config.initialisation} {config.functions}")
