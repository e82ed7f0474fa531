"""The settings of the pair learners (docs/blending.md). Importing this loads no torch."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath
from typing import Any, ClassVar

from pydantic import Field, model_validator

from graphtune.datasets.graphs.packed import HashArray
from graphtune.models.config import TrainConfig
from graphtune.models.pretrained.weights import read_molecule_hashes, read_weights_metadata


class PairConfig(TrainConfig, frozen=True):
    learner: ClassVar[str]  # a key of `PAIR_LEARNERS`

    @property
    def uses_descriptors(self) -> bool:
        return False


class PretrainableConfig(PairConfig, frozen=True):
    pretrained: str = ""  # the name of the weights that training starts from; empty for random weights

    def fits_pretrained_weights(self) -> bool:
        """Return whether this config has the architecture with which `pretrained` was trained."""
        source = self.model_validate(read_weights_metadata(self.pretrained).settings.get(self.learner, {}))
        return all(getattr(self, name) == getattr(source, name) for name in self.get_architecture_settings())


def find_pretraining_hashes(configs: Iterable[PairConfig]) -> HashArray | None:
    """Return the graph hashes of the molecules that `configs` were pre-trained on, or None if none was."""
    names = (config.pretrained for config in configs if isinstance(config, PretrainableConfig) and config.pretrained)
    return next(map(read_molecule_hashes, names), None)


class NetworkConfig(PairConfig, frozen=True):
    redraw: float = Field(default=0, ge=0, le=1)  # the share of sampled negatives that each epoch draws anew
    huber: float = Field(default=0, ge=0)  # in deviations of the target: larger errors count linearly; 0 never
    sigmoid: bool = False  # a regression target lies between 0 and 1


class TowerConfig(NetworkConfig, PretrainableConfig, frozen=True):
    stackable_settings = frozenset({"lr"})

    width: int = Field(default=128, ge=2, le=4096)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    input_dropout: float = Field(default=0, ge=0, lt=1)

    def get_architecture_settings(self) -> set[str]:
        return {"width"}


class DescriptorConfig(TowerConfig, frozen=True):
    learner = "descriptors"

    @property
    def uses_descriptors(self) -> bool:
        return True


class FingerprintConfig(TowerConfig, frozen=True):
    learner = "fingerprint"

    buckets: int = Field(default=4096, ge=1, le=2**18)
    radius: int = Field(default=2, ge=0, le=4)

    def get_architecture_settings(self) -> set[str]:
        return {"width", "buckets", "radius"}


class BoostingConfig(PretrainableConfig, frozen=True):
    """All trees grow in one epoch, so of the loop's settings only `lr` applies."""

    learner = "boosting"

    epochs: int = Field(default=1, ge=1, le=1)
    trees: int = Field(default=1000, ge=1, le=100_000)
    leaves: int = Field(default=31, ge=2, le=4096)
    leaf_rows: int = Field(default=10, ge=1)  # the fewest rows in a leaf
    feature_share: float = Field(default=0.25, gt=0, le=1)  # that each tree may split on
    environments: int = Field(default=64, ge=0, le=4096)  # how many common atom environments are counted as features

    @property
    def uses_descriptors(self) -> bool:
        return True


class UserConfig(NetworkConfig, frozen=True, extra="allow"):
    """Any setting that is not the loop's is a keyword of the network's constructor."""

    learner = "model"

    model: str = ""  # "file.py:Class" or "package.module:Class"
    source: str = ""  # the text of that file, which so reaches every worker

    @model_validator(mode="before")
    @classmethod
    def _parse_keyword_values(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """The command line gives numbers and truth values as text."""
        settings = dict(settings)
        for name in settings.keys() - cls.model_fields.keys():
            with suppress(ValueError):
                value = json.loads(str(settings[name]).lower())
                settings[name] = value if isinstance(value, int | float) else settings[name]
        return settings

    @property
    def file_name(self) -> str | None:
        """None for a module of an installed package."""
        module = self.model.partition(":")[0]
        return PurePath(module).name if module.endswith(".py") else None

    @property
    def keywords(self) -> dict[str, Any]:
        return self.model_extra or {}

    def get_inactive_settings(self) -> set[str]:
        return {"source"}

    def get_architecture_settings(self) -> set[str]:
        return set(self.keywords)
