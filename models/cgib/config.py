"""CGIB's settings (docs/model.md)."""

from typing import Any, Literal

from pydantic import Field

from graphtune.models.pairs.learners.config import NetworkConfig, PretrainableConfig


class CgibConfig(NetworkConfig, PretrainableConfig, frozen=True):
    learner = "cgib"
    stackable_settings = frozenset({"lr", "beta", "tau", "variant"})

    variant: Literal["cgib", "cgib_cont", "cigin", "concat", "ib_first", "ib_joint"] = "cgib"
    beta: float = Field(default=1e-4, ge=0)
    tau: float = Field(default=1.0, gt=0)
    symmetric: bool = False  # gate both molecules, each in turn
    authors: bool = False  # the uniform noise and compression loss of the authors' program
    encoder: Literal["gin", "mpnn", "gcn", "gat"] = "gin"
    shared: bool = True  # one encoder for both molecules
    dim: int = Field(default=64, ge=2, le=2048)
    layers: int = Field(default=3, ge=1, le=12)
    head: Literal["linear", "mlp", "product"] = "mlp"
    head_dim: int = Field(default=256, ge=2, le=4096)
    fragments: int = Field(default=0, ge=0, le=2**18)  # buckets for hashed atom environments; 0 uses none
    radius: int = Field(default=2, ge=0, le=2)  # of the widest hashed environment, in bonds
    dropout: float = Field(default=0, ge=0, lt=1)  # in the product head
    normalise: bool = False  # a layer norm on each molecule's vector, in the product head
    descriptors: bool = False  # the product head also receives RDKit's descriptors
    gate_every: int = Field(default=1, ge=1)  # train the gate on one step in so many

    @property
    def uses_descriptors(self) -> bool:
        return self.descriptors and self.head == "product"

    @property
    def is_gated(self) -> bool:
        return self.variant not in ("cigin", "concat")

    @property
    def loss_settings(self) -> dict[str, float]:
        return {"beta": self.beta, "tau": self.tau, "is_contrastive": float(self.variant == "cgib_cont")}

    @property
    def stack_key(self) -> tuple[Any, ...]:
        """`cgib` and `cgib_cont` differ only in a term of the loss. Other variants differ in the forward pass."""
        return self.variant.removesuffix("_cont"), super().stack_key

    def fits_pretrained_weights(self) -> bool:
        return self.variant != "concat" and super().fits_pretrained_weights()  # without interaction, H is half as wide

    def get_control_params(self) -> dict[str, Any]:
        return {"variant": "cigin"} if self.is_gated else {}

    def get_inactive_settings(self) -> set[str]:
        unused = set() if self.variant == "cgib_cont" else {"tau"}
        unused |= set() if self.is_gated else {"beta", "symmetric", "authors", "gate_every"}
        unused |= set() if self.fragments else {"radius"}
        unused |= set() if self.head == "product" else {"dropout", "normalise", "descriptors"}
        return unused | ({"head_dim"} if self.head == "linear" else set())

    def get_architecture_settings(self) -> set[str]:
        encoder = {"encoder", "shared", "dim", "layers", "fragments", "radius"}
        return encoder | {"head", "head_dim", "normalise", "descriptors"}
