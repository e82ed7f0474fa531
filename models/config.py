"""The settings that the training loop reads. Every family's config extends them."""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field


class TrainConfig(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    # The settings in which the trials of one stack may differ. With none, each trial trains alone.
    stackable_settings: ClassVar[frozenset[str]] = frozenset()

    lr: float = Field(default=1e-3, gt=0)
    epochs: int = Field(default=100, ge=1, le=1_000_000)
    batch_size: int = Field(default=256, ge=1, le=65_536)
    optimiser: Literal["adam", "muon"] = "adam"
    weight_decay: float = Field(default=0, ge=0)
    schedule: Literal["plateau", "constant", "cosine"] = "plateau"
    clip: float = Field(default=0, ge=0)  # the largest gradient norm; 0 leaves gradients alone
    patience: int = Field(default=0, ge=0)  # stop after this many epochs with no gain; 0 never stops
    validate_every: int = Field(default=1, ge=1)

    @property
    def loss_settings(self) -> dict[str, float]:
        """The stackable values that the loss depends on."""
        return {}

    @property
    def stack_key(self) -> tuple[Any, ...] | None:
        """Equal for the configs that can train in one stack, and None for one that cannot."""
        if not self.stackable_settings:
            return None
        return type(self), *self.model_dump(exclude=set(self.stackable_settings)).items()

    def get_control_params(self) -> dict[str, Any]:
        """Return the settings that remove the mechanism under study, for a control trial. Empty if there is none."""
        return {}

    def get_inactive_settings(self) -> set[str]:
        """The settings that have no effect beside the others, and so are not searched."""
        return set()

    def get_architecture_settings(self) -> set[str]:
        """The settings that decide which weights the network has, and which `--init` therefore carries over."""
        return set()
