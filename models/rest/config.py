"""REST's settings (docs/rest.md)."""

from typing import Literal

from pydantic import Field

from graphtune.models.config import TrainConfig


class RestConfig(TrainConfig, frozen=True):
    subgraph: Literal["unclosing", "enclosing", "paths"] = "unclosing"
    hops: int = Field(default=3, ge=1, le=6)
    dim: int = Field(default=32, ge=2, le=512)
    layers: int = Field(default=4, ge=1, le=12)
    dropout: float = Field(default=0, ge=0, lt=1)
    negatives: int = Field(default=1, ge=1, le=64)  # for each training triple
    initialisation: Literal["single", "full"] = "single"  # which edges start from their relation's vector
    functions: Literal["rnn", "sum", "product", "mlp"] = "rnn"  # of the message and the update

    def get_architecture_settings(self) -> set[str]:
        return {"dim", "layers", "functions"}
