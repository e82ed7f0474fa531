"""What the tuner needs from a kind of model, and the registry of kinds. Importing this loads no torch."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol, Self

from pydantic import BaseModel

from graphtune.datasets.shards import DatasetMetadata, Shards
from graphtune.errors import InputError, UntrustedCodeError, make_unknown_name_error, quote_text
from graphtune.models.config import TrainConfig
from graphtune.models.epochs import EpochResult
from graphtune.models.prediction.saved_model import SavedModel, read_family_name, write_model
from graphtune.registry import FAMILIES

if TYPE_CHECKING:
    from graphtune.models.loop import Learner

ENTRY_POINT_GROUP = "graphtune.families"

ScoresByNovelty = dict[str, dict[str, int | float]]  # per novelty, the number of `rows` and their scores


@dataclass(frozen=True)
class EnsembleMember[Config: TrainConfig]:
    """One trained network of a model."""

    config: Config
    weights: bytes


class BaselineResult(BaseModel):
    test: dict[str, float]
    gain: tuple[float, float] | None  # a 95% interval of how much better the model is, in the first metric


class LearnerScores(BaseModel):
    cv: ScoresByNovelty
    weights: dict[str, float]  # per novelty
    test: dict[str, float]


class Plot(BaseModel):
    """By default, many points against the diagonal."""

    x_label: str
    y_label: str
    x: list[float]
    y: list[float]
    line: bool = False
    markers: bool = False  # whether the points are few, and drawn large
    diagonal: bool = True
    caption: str = "The saved model on test rows."


class ReportExample(BaseModel):
    """A row of the data, for the report to draw."""

    molecules: list[tuple[str, str]]  # each one's role and SMILES
    facts: dict[str, str]
    drawable: bool = True  # False where the names are the ids of other graphs


class EvaluationResult(BaseModel):
    """Scores, plots and examples of a saved model on the test rows."""

    val: dict[str, float] = {}  # where the model is more than the winning trial's network
    test: dict[str, float]
    interval: tuple[float, float] | None  # 95%, of the first metric; None if the test set is too small to give one
    baselines: dict[str, BaselineResult]
    cv: ScoresByNovelty = {}  # of the saved model, on held-out rows other than the test's
    cv_by_new_role: ScoresByNovelty = {}
    by_novelty: ScoresByNovelty = {}  # on the test rows
    by_new_role: ScoresByNovelty = {}  # on the test rows that are new in one role only
    decision_thresholds: dict[str, float] = {}  # per binary target
    learners: dict[str, LearnerScores] = {}
    notes: list[str]
    plot: Plot
    plots: list[Plot] = []
    worst: list[dict[str, str]] = []
    worst_examples: list[ReportExample] = []  # in place of `worst`, where there are molecules to draw
    conflicts: list[ReportExample] = []
    pictures: list[str] = []  # SVG


class PublishedResult(BaseModel):
    """A paper's scores for a configuration, and how the run at hand differs from theirs."""

    scores: dict[str, float]
    differences: list[str]


class Data(Protocol):
    """One kind of shards, as arrays."""

    @property
    def spec(self) -> BaseModel: ...

    @classmethod
    def from_shards(cls, shards: Shards) -> Self: ...

    def to_columns(self) -> dict[str, list[Any]]:
        """The examples and their splits, for other tools."""

    def iterate_identities(self) -> Iterable[str]:
        """A name for each example that is the same in any dataset, by which a leak between runs is found."""


class TrialTrainer(Protocol):
    """What a trial drives. `loop.Trainer` is the one for torch networks."""

    def train_until_validation(self, deadline: float = ...) -> EpochResult:
        """Train up to the next validation, or until the clock passes `deadline`, and validate."""

    def serialize_weights(self) -> bytes:
        """What `Family.score_test_split` and `Family.save_model` are given."""

    def create_checkpoint(self) -> bytes: ...

    def restore_checkpoint(self, checkpoint: bytes) -> None: ...

    def load_initial_weights(self, weights: bytes) -> None: ...


class Family[Config: TrainConfig](ABC):
    """Code that needs torch is named by import path, so that planning does not load it.

    `create_trainer`, `score_test_split` and `save_model` assume a `NetworkModel`. Other families override them.
    """

    name: str  # by which `get_family` finds it
    config_class: type[Config]
    data_class: type[Data]
    example_kind: str  # what its data is made of: a key of `datasets.prepare.BUILDERS`
    input_spec_key: str  # the key of `DatasetMetadata.spec` that says what a network's input weights mean
    baseline_trial_count = 0  # its `get_baseline_configs` take as long as this many trials
    learner_path: str  # of a `Learner` class that takes (config, data, device), or of a `PairLearner`
    model_path: str  # of a `SavedModel` class
    evaluator_path: str  # of a function from (model, data, `DatasetMetadata`) to an `EvaluationResult`

    def validate_config(self, config: Config, metadata: DatasetMetadata) -> None:  # noqa: B027
        """Raise `InputError` if these settings cannot serve this data."""

    def check_user_code(self, config: Config, shards: Shards) -> None:  # noqa: B027
        """Raise `InputError` if code that the user wrote fails on this data. It runs before Ray starts."""

    @abstractmethod
    def estimate_memory_bytes(self, config: Config, shards: Shards) -> float:
        """Roughly how many bytes one trial needs."""

    def get_published_result(self, config: Config, metadata: DatasetMetadata) -> PublishedResult:
        return PublishedResult(scores={}, differences=[f"the {self.name} family has no published result"])

    def get_baseline_configs(self, config: Config, metadata: DatasetMetadata) -> dict[str, Config]:
        """By name, the settings of the networks that a model with these settings is compared with."""
        return {}

    def create_learner(self, config: Config, shards: Shards, device: str) -> "Learner[Any]":
        learner: Learner[Any] = resolve_name(self.learner_path)(config, self.data_class.from_shards(shards), device)
        return learner

    def create_trainer(self, config: Config, shards: Shards, device: str, seed: int) -> TrialTrainer:
        import torch

        from graphtune.models.loop import Trainer

        torch.manual_seed(seed)
        return Trainer(self.create_learner(config, shards, device), config, shards.metadata.metric, seed)

    def score_test_split(self, config: Config, shards: Shards, weights: bytes) -> dict[str, float]:
        networks = self.load_networks([EnsembleMember(config, weights)], shards)
        return dict(resolve_name(self.model_path).score_split(networks, self.data_class.from_shards(shards), "test"))

    def save_model(self, members: Sequence[EnsembleMember[Config]], shards: Shards, model_directory: Path) -> None:
        """Write a model, the mean of its members, that needs nothing else to predict."""
        from graphtune.models.prediction.networks import build_weight_files

        model, data = resolve_name(self.model_path), self.data_class.from_shards(shards.drop_test_rows())
        fields, files = model.fit_calibration(self.load_networks(members, shards), data)
        configs = [member.config for member in members]
        metadata = model.metadata_class(
            family=self.name, dataset=shards.metadata.title, configs=configs, spec=data.spec, **fields
        )
        write_model(model_directory, metadata, files | build_weight_files(member.weights for member in members))

    def read_initial_weights(self, model_directory: Path) -> bytes:
        """Return the weights of a saved model's first network, for `--init`."""
        self.load(model_directory, trust_code=True)  # refuses damaged files
        return (model_directory / "weights.safetensors").read_bytes()

    def load(self, model_directory: Path, trust_code: bool = False) -> SavedModel[Any]:
        model: SavedModel[Any] = resolve_name(self.model_path)(model_directory, trust_code)
        return model

    def evaluate_model(
        self, model_directory: Path, shards: Shards, baselines: Mapping[str, EnsembleMember[Config]] | None = None
    ) -> EvaluationResult:
        """Evaluate a model that this run has just saved, so any code in it is trusted.

        If any of its `baselines` were trained, the function at `evaluator_path` also gets their networks by name.
        """
        model, data = self.load(model_directory, trust_code=True), self.data_class.from_shards(shards)
        arguments = [model, data, shards.metadata]
        if baselines:
            arguments.append(dict(zip(baselines, self.load_networks(list(baselines.values()), shards), strict=True)))
        result: EvaluationResult = resolve_name(self.evaluator_path)(*arguments)
        return result

    def export_columns(self, shards: Shards) -> dict[str, list[Any]]:
        return self.data_class.from_shards(shards).to_columns()

    def iterate_identities(self, shards: Shards) -> Iterable[str]:
        return self.data_class.from_shards(shards).iterate_identities()

    def load_networks(self, members: Sequence[EnsembleMember[Config]], shards: Shards) -> list[Any]:
        """The members' networks, ready to predict."""
        from graphtune.models.prediction.networks import load_weights

        non_test_shards = shards.drop_test_rows()
        return [
            load_weights(self.create_learner(member.config, non_test_shards, "cpu").network, member.weights)
            for member in members
        ]


def get_family(name: str) -> Family[Any]:
    """`name` is a built-in family, the name of an entry point, or an import path such as `package.module:Class`."""
    path = name if ":" in name else FAMILIES.get(name)
    if path is None:
        installed = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
        if name not in installed:
            raise make_unknown_name_error("model family", name, [*FAMILIES, *installed])
        path = installed[name]
    try:
        family_class = resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        advice = "Install its package, or put its directory on PYTHONPATH"
        raise InputError(f"the model family {quote_text(path)} cannot be imported: {error}. {advice}") from error
    if not (isinstance(family_class, type) and issubclass(family_class, Family)):
        raise InputError(f"the model family {quote_text(path)} must be a subclass of graphtune.models.family.Family")
    family: Family[Any] = family_class()
    family.name = name
    return family


def load_model(model_directory: Path, trust_code: bool = False) -> SavedModel[Any]:
    name = read_family_name(model_directory)
    if ":" in name and not trust_code:
        raise UntrustedCodeError(f"the model in {model_directory} imports {quote_text(name)}")
    return get_family(name).load(model_directory, trust_code)
