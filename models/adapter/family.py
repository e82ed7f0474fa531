"""The adapter's `Family`."""

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.shards import DatasetMetadata, Shards
from graphtune.models.adapter.config import AdapterConfig
from graphtune.models.family import Family

BYTES_PER_FEATURE = 20_000  # per drug of a step and unit of `dim`
BASELINE_NAMES = {"molecule": "molecule GNN", "graph": "knowledge-graph GNN", "concat": "concatenated GNNs"}
MAX_BASELINE_EPOCHS = 10


class AdapterFamily(Family[AdapterConfig]):
    name, config_class, data_class = "adapter", AdapterConfig, Pairs
    example_kind, input_spec_key, baseline_trial_count = "links", "features", 2
    learner_path = "graphtune.models.adapter.learner:AdapterLearner"
    model_path = "graphtune.models.adapter.model:AdapterModel"
    evaluator_path = "graphtune.models.adapter.assessment:evaluate_model"

    def get_baseline_configs(self, config: AdapterConfig, metadata: DatasetMetadata) -> dict[str, AdapterConfig]:
        """Return the variants that are simpler than `config.variant`."""
        simpler = {"adapter": ["molecule", "graph", "concat"], "concat": ["molecule", "graph"]}.get(config.variant, [])
        epochs = min(config.epochs, MAX_BASELINE_EPOCHS)
        return {BASELINE_NAMES[name]: config.model_copy(update={"variant": name, "epochs": epochs}) for name in simpler}

    def estimate_memory_bytes(self, config: AdapterConfig, shards: Shards) -> float:
        return (config.batch_size + len(shards.tables["graphs"]) / 20) * config.dim * BYTES_PER_FEATURE
