"""ESAN's settings (docs/esan.md)."""

from typing import Literal

from pydantic import Field

from graphtune.models.pairs.learners.config import NetworkConfig


class EsanConfig(NetworkConfig, frozen=True):
    learner = "esan"

    variant: Literal["ds", "dss", "plain"] = "ds"
    policy: Literal["ego_plus", "ego", "node_deleted", "edge_deleted"] = "ego_plus"
    fraction: float = Field(default=1, gt=0, le=1)  # of each bag
    encoder: Literal["gin", "graphconv"] = "gin"
    dim: int = Field(default=64, ge=2, le=2048)
    layers: int = Field(default=4, ge=1, le=12)
    dropout: float = Field(default=0, ge=0, lt=1)  # before the output layer

    def get_inactive_settings(self) -> set[str]:
        return {"policy", "fraction"} if self.variant == "plain" else set()

    def get_architecture_settings(self) -> set[str]:
        return {"encoder", "dim", "layers"}
