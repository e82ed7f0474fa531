"""What a learner must do to predict pairs: train on given rows, give outputs for given rows, save and load."""

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, runtime_checkable

from graphtune.datasets.graphs.packed import FloatArray
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.models.pairs.learners.config import PairConfig
from graphtune.registry import PAIR_LEARNERS

if TYPE_CHECKING:
    from graphtune.models.family import TrialTrainer

MIN_GATE_RANGE = 0.01  # scores that differ less than this within a molecule say nothing
GateChecks = Sequence[dict[str, float] | None]  # the gate's check for each side; None where no gate was trained


class PairLearner(Protocol):
    """An instance is a trained learner."""

    file_suffix: ClassVar[str]  # of its weights, which are never a pickle

    @classmethod
    def create_trainer(cls, config: Any, pairs: Pairs, metric: str, device: str, seed: int) -> "TrialTrainer":
        """Learns from the `train` rows and reports scores on the `val` rows. `load` takes its weights."""

    @classmethod
    def load(cls, config: Any, spec: PairSpec, weights: bytes) -> Self: ...

    def predict_outputs(self, pairs: Pairs) -> FloatArray:
        """[pairs] values in the target's units or logits, or [pairs, classes] logits."""


@runtime_checkable
class GatedLearner(Protocol):
    """A learner that may have a gate, which scores how much each atom matters."""

    def check_gates(self, pairs: Pairs) -> GateChecks:
        """Whether the gates mean anything, judged on the `val` rows."""

    def score_atoms(self, pair: Pairs, side: int) -> list[float]:
        """For one side of a single pair, from 0 to 1."""


def load_learner(config: PairConfig, spec: PairSpec, weights: bytes) -> PairLearner:
    return get_learner_class(config).load(config, spec, weights)


def get_config_class(learner: str) -> type[PairConfig]:
    resolved: type[PairConfig] = resolve_name(PAIR_LEARNERS[learner]).config_class
    return resolved


def get_learner_class(config: PairConfig) -> type[PairLearner]:
    resolved: type[PairLearner] = resolve_name(resolve_name(PAIR_LEARNERS[config.learner]).learner_path)
    return resolved
