"""The schemas of a run's `run.json` and `assessment.json` (docs/runs.md)."""

from functools import cached_property
from itertools import pairwise
from typing import Any

from pydantic import BaseModel, Field

from graphtune.datasets.shards import DatasetMetadata
from graphtune.models.family import EvaluationResult, get_family
from graphtune.search_spaces.schema import (
    USER_NETWORK,
    BlendConfig,
    BuiltInLearner,
    Condition,
    Distribution,
    FinalsConfig,
    Params,
    Range,
)
from graphtune.tuner.parameter_space import ParameterSpace

_IDENTITY_FIELDS = (
    "space",
    "family",
    "preset",
    "seed",
    "repeats",
    "pruning",
    "finals",
    "blend",
    "learners",
    "members",
    "conditions",
    "init",
)


class LearnerSpace(BaseModel):
    """A learner that is blended with the searched one."""

    family: BuiltInLearner  # restricted, so that an untrusted run cannot name code to import
    settings: Params
    axes: dict[str, Distribution]
    first_guess: Params

    @property
    def parameter_space(self) -> ParameterSpace:
        return ParameterSpace(get_family(self.family).config_class, self.settings, self.axes)


class RunManifest(BaseModel):
    """`run.json`: the definition of a search. The options of a resumed search must match it."""

    space: str
    family: str
    preset: str
    seed: int
    settings: Params
    axes: dict[str, Distribution]
    conditions: dict[str, Condition] = {}
    repeats: int = 1  # seeds per point
    explores: bool = False  # whether follow-up trials run, and members come from tied trials
    is_gpu_scaled: bool = False  # whether `axes` include the preset's `gpu_scale`
    pruning: tuple[float, float] | None  # grace and factor
    finals: FinalsConfig | None = None
    blend: BlendConfig | None = None
    folds: int = 0  # the number of the blend's folds that are trained
    learners: dict[str, LearnerSpace] = {}
    members: dict[str, int] = {}  # the member count of each learner in the blend
    prevalence: float | None = None  # may change on resume
    init: str = ""  # the checksum of the weights that trials begin from
    edition: str = ""  # the hash of the built-in spaces when the run was created
    data: DatasetMetadata
    arguments: list[str]  # the command-line arguments of the latest invocation

    @cached_property
    def parameter_space(self) -> ParameterSpace:
        return ParameterSpace(get_family(self.family).config_class, self.settings, self.axes, self.conditions)

    @property
    def pretrained(self) -> str | None:
        """The name of the weights that any learner starts from."""
        settings = [self.settings] if self.family != USER_NETWORK else []  # a user's network has its own keywords
        settings += [learner.settings for learner in self.learners.values()]
        return next((str(values["pretrained"]) for values in settings if values.get("pretrained")), None)

    @property
    def overrides(self) -> list[str]:
        """The flags by which the user changed the preset's settings."""
        return sorted(
            " ".join(flag_and_value)
            for flag_and_value in pairwise(self.arguments)
            if flag_and_value[0] in ("--set", "--epochs", "--learners")
        )

    def list_differences(self, other: RunManifest) -> list[str]:
        names = [name for name in _IDENTITY_FIELDS if getattr(self, name) != getattr(other, name)]
        if self.data.fingerprint != other.data.fingerprint:
            names.append("data")
        elif self.data.metric != other.data.metric:
            names.append("metric")
        if names:
            return names
        values, other_values = _get_comparable_settings(self), _get_comparable_settings(other)
        return [name for name in values | other_values if values.get(name) != other_values.get(name)]


def _get_comparable_settings(manifest: RunManifest) -> dict[str, Any]:
    """Return the fixed and searched settings, with lists as sets so that their order is ignored."""
    distributions = {
        name: values if isinstance(values, Range) else set(values) for name, values in manifest.axes.items()
    }
    return {**manifest.settings, **distributions}


class Finalist(BaseModel):
    trial: int
    scores: list[float]
    mean: float
    deviation: float
    tied: bool


class RunResult(EvaluationResult):
    """`assessment.json`: the trainings in the saved model, and its scores."""

    of: list[int] = Field(min_length=2)  # the trial and the epoch of the winner, then of each further training
    networks: int = 1
    folds: int = 0  # the number on which a blend was fitted
    prevalence: float | None = None
    finalists: list[Finalist] = Field(default_factory=list)

    @property
    def best_epochs(self) -> list[int]:
        """The epoch of each training in `of`."""
        return [self.of[index] for index in range(1, len(self.of), 2)]
