"""CGIB as the tuner sees it."""

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.datasets.shards import DatasetMetadata, Shards
from graphtune.errors import InputError
from graphtune.models.cgib.config import CgibConfig
from graphtune.models.evaluation.published import load_published_result
from graphtune.models.family import PublishedResult
from graphtune.models.pairs.family import PairFamily

BYTES_PER_FEATURE = 160  # activations and their gradients, per atom and unit of `dim`
BYTES_PER_WEIGHT = 16  # with its gradient and Adam's two moments


class CgibFamily(PairFamily[CgibConfig]):
    name, config_class = "cgib", CgibConfig
    learner_path = "graphtune.models.cgib.learner:CgibLearner"

    def validate_config(self, config: CgibConfig, metadata: DatasetMetadata) -> None:
        if not config.shared and not PairSpec(**metadata.spec).ordered:
            raise InputError("unordered pairs need shared=true: with an encoder per role, their order would matter")

    def estimate_memory_bytes(self, config: CgibConfig, shards: Shards) -> float:
        pairs = Pairs.from_shards(shards)
        atoms = float((pairs.graphs.sizes[pairs.first] + pairs.graphs.sizes[pairs.second]).mean())
        weights = 100 * config.dim**2 + config.fragments * config.head_dim
        return config.batch_size * atoms * config.dim * BYTES_PER_FEATURE + weights * BYTES_PER_WEIGHT

    def get_published_result(self, config: CgibConfig, metadata: DatasetMetadata) -> PublishedResult:
        row = config.variant + (f" {config.encoder}" if config.variant == "concat" else "")
        result = load_published_result(
            "cgib", metadata, row + (" symmetric" if config.is_gated and config.symmetric else "")
        )
        if result.scores and config.is_gated and not config.authors:
            result.differences.append(
                "the published figure comes from the authors' noise and loss (--set authors=true)"
            )
        return result
