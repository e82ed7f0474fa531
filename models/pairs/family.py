"""The pair task as the tuner sees it: a family for each learner whose settings can be searched."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.datasets.shards import DatasetMetadata, Shards
from graphtune.errors import InputError
from graphtune.models.family import EnsembleMember, Family, TrialTrainer
from graphtune.models.pairs.learners.config import (
    BoostingConfig,
    DescriptorConfig,
    FingerprintConfig,
    PairConfig,
    UserConfig,
)
from graphtune.models.pairs.learners.contract import get_learner_class, load_learner
from graphtune.models.pairs.scoring import score_pairs

SMALL_LEARNER_BYTES = 2e8
USER_BYTES_PER_ATOM = 100_000  # a guess, for a network some hundreds wide


class PairFamily[Config: PairConfig](Family[Config]):
    """It trains, tests and saves any pair learner, since a config names its own."""

    data_class, example_kind, input_spec_key = Pairs, "pairs", "features"
    model_path = "graphtune.models.pairs.model:PairModel"
    evaluator_path = "graphtune.models.pairs.assessment.assess:evaluate_model"

    def estimate_memory_bytes(self, config: Config, shards: Shards) -> float:
        return SMALL_LEARNER_BYTES

    def create_trainer(self, config: Config, shards: Shards, device: str, seed: int) -> TrialTrainer:
        import torch

        torch.manual_seed(seed)
        return get_learner_class(config).create_trainer(
            config, Pairs.from_shards(shards), shards.metadata.metric, device, seed
        )

    def score_test_split(self, config: Config, shards: Shards, weights: bytes) -> dict[str, float]:
        test = Pairs.from_shards(shards).select_split("test")
        return score_pairs(test, load_learner(config, test.spec, weights).predict_outputs(test))

    def save_model(
        self,
        members: Sequence[EnsembleMember[Any]],
        shards: Shards,
        model_directory: Path,
        prevalence: float | None = None,
    ) -> None:
        """Members that learnt from the training rows alone, calibrated on the validation rows."""
        from graphtune.models.pairs.held_out import HeldOutPredictions
        from graphtune.models.pairs.saving import save_model

        pairs = Pairs.from_shards(shards.drop_test_rows())
        save_model(
            model_directory,
            self.name,
            shards,
            members=members,
            train=pairs.select_split("train"),
            held_out=HeldOutPredictions.from_folds([(pairs, members)]),
            explainers=members,
            prevalence=prevalence,
        )

    def load_networks(self, members: Sequence[EnsembleMember[Config]], shards: Shards) -> list[Any]:
        return [load_learner(member.config, PairSpec(**shards.metadata.spec), member.weights) for member in members]

    def read_initial_weights(self, model_directory: Path) -> bytes:
        from graphtune.models.pairs.metadata import read_pair_model

        metadata, files = read_pair_model(model_directory)
        file_names = [
            member.file for member in (*metadata.members, metadata.explainer) if member and member.learner == self.name
        ]
        if not file_names or not file_names[0].endswith(".safetensors"):
            raise InputError(f"--init needs the weights of a {self.name} network, and {model_directory} holds none")
        return files[file_names[0]]


class UserFamily(PairFamily[UserConfig]):
    name, config_class = "model", UserConfig
    learner_path = "graphtune.models.pairs.learners.user_network:UserNetwork"

    def check_user_code(self, config: UserConfig, shards: Shards) -> None:
        from graphtune.models.pairs.learners.user_network import check_user_network

        check_user_network(config, Pairs.from_shards(shards))

    def estimate_memory_bytes(self, config: UserConfig, shards: Shards) -> float:
        return config.batch_size * 2 * float(Pairs.from_shards(shards).graphs.sizes.mean()) * USER_BYTES_PER_ATOM


class MoleculeFamily[Config: PairConfig](PairFamily[Config]):
    def validate_config(self, config: Config, metadata: DatasetMetadata) -> None:
        if not PairSpec(**metadata.spec).features.descriptors:
            raise InputError(f"the {config.learner} learner needs molecules, and these are other graphs")


class DescriptorFamily(MoleculeFamily[DescriptorConfig]):
    name, config_class = "descriptors", DescriptorConfig
    learner_path = "graphtune.models.pairs.learners.towers:DescriptorNetwork"


class FingerprintFamily(MoleculeFamily[FingerprintConfig]):
    name, config_class = "fingerprint", FingerprintConfig
    learner_path = "graphtune.models.pairs.learners.towers:FingerprintNetwork"


class BoostingFamily(MoleculeFamily[BoostingConfig]):
    name, config_class = "boosting", BoostingConfig
    learner_path = "graphtune.models.pairs.learners.boosting:BoostingLearner"
