"""PRODIGY's settings (docs/prodigy.md)."""

from typing import Literal

from pydantic import Field

from graphtune.models.config import TrainConfig


class ProdigyConfig(TrainConfig, frozen=True):
    """A step is one episode, and `batch_size` counts its queries."""

    variant: Literal["prodigy", "contrastive"] = "prodigy"
    task_layers: int = Field(default=1, ge=0, le=4)
    matching: float = Field(default=0.5, ge=0, le=1)  # the fraction of episodes that match neighbours, not labels
    augmentation: Literal["none", "drop", "mask", "both"] = "both"
    rate: float = Field(default=0.5, ge=0, lt=1)  # of either augmentation
    ways: int = Field(default=20, ge=2, le=200)  # classes in a training episode, at most
    episodes: int = Field(default=200, ge=1, le=1_000_000)  # in an epoch
    dim: int = Field(default=64, ge=2, le=1024)
    layers: int = Field(default=2, ge=1, le=3)
    neighbours: int = Field(default=16, ge=1, le=64)  # sampled at the first hop; a quarter as many at later ones
    words: int = Field(default=8192, ge=1, le=2**18)  # buckets for hashed words

    def get_inactive_settings(self) -> set[str]:
        if self.variant == "contrastive":
            return {"task_layers", "matching", "augmentation"}
        return {"rate"} if self.augmentation == "none" else set()

    def get_architecture_settings(self) -> set[str]:
        return {"dim", "layers", "words"}
