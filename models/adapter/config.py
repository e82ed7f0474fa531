"""The adapter's settings (docs/adapter.md)."""

from typing import Literal

from pydantic import Field

from graphtune.models.config import TrainConfig


class AdapterConfig(TrainConfig, frozen=True):
    """`batch_size` counts the known drugs of a step, whose edges with its new drugs are scored."""

    variant: Literal["adapter", "molecule", "graph", "concat"] = "adapter"
    tokens: int = Field(default=4, ge=1, le=64)
    layers: int = Field(default=3, ge=1, le=12)  # of attention
    contrast: float = Field(default=0.1, ge=0)  # the weight of the loss between the two views
    graph_loss: float = Field(default=0.3, ge=0)  # and of the edge-type and motif losses on the knowledge graph
    dim: int = Field(default=64, ge=4, le=1024, multiple_of=4)
    neighbours: int = Field(default=24, ge=1, le=256)  # sampled for each drug
    blind: float = Field(default=0.5, ge=0, lt=1)  # the probability of masking a linked, held-out drug's molecule
    dropout: float = Field(default=0.1, ge=0, lt=1)

    def get_inactive_settings(self) -> set[str]:
        inactive = set()
        if self.variant != "adapter":
            inactive |= {"tokens", "layers", "contrast"}
        if self.variant in ("molecule", "graph"):
            inactive |= {"graph_loss", "blind"}
        if self.variant == "molecule":
            inactive.add("neighbours")
        return inactive

    def get_architecture_settings(self) -> set[str]:
        return {"dim", "tokens", "layers"}
