"""A search space: which data it suits, which settings are fixed and which are searched."""

import hashlib
import math
import tokenize
from collections.abc import Sequence
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from graphtune.errors import InputError, make_unknown_name_error, quote_text
from graphtune.registry import BLEND_LEARNERS

ParamValue = bool | int | float | str
Params = dict[str, ParamValue]

USER_NETWORK = "model"  # its name among the learners and the families
MAX_SOURCE_BYTES = 1_000_000
MIN_TRAINED_FOLDS = 3
PRESET_SLOTS = 2  # a preset's `trials` assume this many concurrent trials


def _validate_learner_name(name: str, extra_names: Sequence[str] = ()) -> str:
    if name not in (allowed_names := [*BLEND_LEARNERS, *extra_names]):
        raise ValueError(f"the learner must be one of {', '.join(allowed_names)}")
    return name


BuiltInLearner = Annotated[str, AfterValidator(_validate_learner_name)]
LearnerName = Annotated[str, AfterValidator(lambda name: _validate_learner_name(name, [USER_NETWORK]))]


class StrictModel(BaseModel, frozen=True, extra="forbid"):
    pass


class Range(StrictModel, frozen=True, allow_inf_nan=False):
    """The closed interval from `low` to `high`; only its integers if the setting is an integer."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 in a log range")
        return self

    @property
    def is_integer(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def interpolate_value(self, fraction: float) -> float:
        """Return the value at `fraction` of the range, where 0 is `low` and 1 is `high`."""
        low, high = self.low, self.high
        return self.round_value(low * (high / low) ** fraction if self.log else low + (high - low) * fraction)

    def to_fraction(self, value: float) -> float:
        low, high = self.low, self.high
        return math.log(value / low) / math.log(high / low) if self.log else (value - low) / (high - low)

    def round_value(self, value: float) -> float:
        """Round `value` to about a thousandth of the range, or to three significant figures if `log` is set."""
        scale = max(value, self.low) if self.log else self.high - self.low
        rounded = round(value) if self.is_integer else round(value, 2 - math.floor(math.log10(scale)))
        return min(max(rounded, self.low), self.high)


def _get_distribution_tag(value: Any) -> str:
    if not isinstance(value, dict | BaseModel):
        return "list"
    return "conditional" if "when" in dict(value) else "range"


Distribution = Annotated[
    Annotated[list[ParamValue], Tag("list")] | Annotated[Range, Tag("range")], Discriminator(_get_distribution_tag)
]
Condition = dict[str, list[ParamValue]]  # each setting named must have one of its values


class ConditionalDistribution(StrictModel, frozen=True):
    """A distribution, `over`, that is searched only where the settings in `when` have the listed values."""

    over: Distribution
    when: dict[
        str, Annotated[list[ParamValue], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
    ]


GridEntry = Annotated[
    Annotated[list[ParamValue], Tag("list")]
    | Annotated[Range, Tag("range")]
    | Annotated[ConditionalDistribution, Tag("conditional")],
    Discriminator(_get_distribution_tag),
]


class FinalsConfig(StrictModel, frozen=True):
    top: int = Field(default=3, ge=1, le=16)  # how many trials train again
    repeats: int = Field(default=2, ge=1, le=16)  # the number of new seeds for each


class BlendConfig(StrictModel, frozen=True):
    """The blend of a molecule search, which replaces the finals."""

    folds: int = Field(default=5, ge=2, le=20)
    enough_molecules: int | None = Field(default=None, ge=1)  # skip further folds once this many are held out
    trials: int = Field(default=1, ge=1, le=1000)  # of each other learner's settings
    extra_members: int = Field(default=0, ge=0, le=64)  # allocated in proportion to the learners' weights

    def count_trained_folds(self, molecule_count: int) -> int:
        required_count = math.ceil(self.folds * (self.enough_molecules or molecule_count) / molecule_count)
        return min(max(required_count, MIN_TRAINED_FOLDS), self.folds)


class Preset(StrictModel, frozen=True):
    settings: Params = {}
    grid: dict[str, GridEntry] = {}  # extends or overrides the space's grid
    picks: bool = True  # whether the paper's pick for the dataset goes first
    start: list[Params] = []  # tried right after the paper's pick
    trials: int | None = Field(default=None, ge=1)  # the default number; the whole grid if none
    examples: int | None = Field(default=None, ge=1)  # per trial; sets `epochs` and `batch_size` by the data's size
    steps: int = Field(default=50, ge=1)  # with `examples`, about how many batches make an epoch
    gpu_scale: int = Field(default=1, ge=1, le=16)  # on a GPU, widths and lengths up to this multiple are searched
    max_epochs: int = Field(default=60, ge=1)  # with `examples`, the limit for a small table
    max_steps: int | None = Field(default=None, ge=1)  # with `examples`, the batch size grows to keep to this total
    grace: float = Field(default=0.1, gt=0, le=1)  # the fraction of a trial's epochs before ASHA's first rung
    factor: float = Field(default=2, gt=1)  # one trial in this many passes each rung
    finals: FinalsConfig | None = None
    blend: BlendConfig | None = None
    members: int = Field(default=1, ge=1, le=32)  # the learner's members in a blend, each with its own seed

    def get_trial_count(self, slot_count: int) -> int | None:
        """Return `trials`, scaled up by `slot_count` so that the search takes about the same time."""
        return None if self.trials is None else self.trials * max(slot_count // PRESET_SLOTS, 1)


class DatasetEntry(StrictModel, frozen=True):
    picks: list[Params] = []  # the paper's, best first
    cold_picks: list[Params] = []
    settings: dict[str, Params] = {}  # per preset
    pretrained: bool = True  # False if the space's pre-trained weights have seen this dataset's targets


class SearchSpace(StrictModel, frozen=True):
    format: Literal[1] = 1
    name: str
    about: str = ""
    family: str
    roles: tuple[str, str] = ("first", "second")
    ordered: bool = True
    single: bool = False  # whether the `learners` get one molecule a row
    task: Literal["regression", "binary", "multiclass"] = "regression"
    grid: dict[str, GridEntry]
    presets: dict[str, Preset] = Field(min_length=1)
    datasets: dict[str, DatasetEntry] = {}  # the first is the default
    # For molecules: the other learners, each with its settings, grid and initial params.
    learners: dict[LearnerName, Preset] = {}
    model: str | None = None  # a user's network: "file.py:Class" or "package.module:Class"
    source: str = ""  # the text of its file


def list_space_names() -> list[str]:
    package_files = files("graphtune.search_spaces").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in package_files if file.name.endswith(".yaml"))


def hash_builtin_spaces() -> str:
    """Return a hash of the built-in space files."""
    sources = (files("graphtune.search_spaces") / f"{name}.yaml" for name in list_space_names())
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()[:16]


def is_space_file(space: str) -> bool:
    return space.lower().endswith((".yaml", ".yml"))


def load_space(space: str, searched_learner: str | None = None, pretrained: bool = False) -> SearchSpace:
    """Load a built-in `space` by name, or a file by path. `searched_learner` replaces its searched learner.

    With `pretrained`, each file's section of that name overrides the rest of that file.
    """
    content = _read_space_content(space, pretrained)
    content = _select_searched_learner(content, searched_learner) if searched_learner else content
    try:
        return SearchSpace.model_validate(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(f"{space}: {'.'.join(map(str, first_error['loc']))}: {first_error['msg']}") from error


def _read_space_content(space: str, pretrained: bool) -> dict[str, Any]:
    if not is_space_file(space) and space not in list_space_names():
        raise make_unknown_name_error("space", space, list_space_names())
    source = Path(space) if is_space_file(space) else files("graphtune.search_spaces") / f"{space}.yaml"
    try:
        content = yaml.safe_load(source.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {space}: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise InputError(f"{space} must be a YAML mapping (docs/extending.md)")
    parent = content.pop("extends", None)
    if parent is not None and parent not in list_space_names():
        raise make_unknown_name_error("space to extend", str(parent), list_space_names())
    section = content.pop("pretrained", {})
    if section is not False and not isinstance(section, dict):
        raise InputError(f"{space}: pretrained must be a mapping, or false for no pre-trained weights")
    pretrained = pretrained and section is not False
    content = _merge_mappings(content, section) if pretrained and section else content
    inherited = _read_space_content(parent, pretrained) if parent else {}
    # Datasets go with a task, so a list of them replaces the inherited one.
    if "datasets" in content:
        inherited.pop("datasets", None)
    if "model" in content:
        if USER_NETWORK not in inherited.get("learners", {}):
            raise InputError(
                f"{space}: a space with `model` must extend a space with learners, such as solvation, ddi or esan"
            )
        inherited = _select_searched_learner(inherited, USER_NETWORK)
        content["model"], content["source"] = _read_network_source(str(content["model"]), Path(space))
    return _merge_mappings(inherited, {"name": Path(space).stem, **content})


def _select_searched_learner(space: dict[str, Any], learner: str) -> dict[str, Any]:
    """Return `space` with the grid and settings of `learner`. Presets keep their trials, pruning and stages."""
    learner_preset, procedure_keys = dict(space["learners"][learner]), ("trials", "grace", "factor", "finals", "blend")
    grid = learner_preset.pop("grid", {})
    presets = {
        name: learner_preset | {key: preset[key] for key in procedure_keys if key in preset}
        for name, preset in space["presets"].items()
    }
    datasets = {
        name: {"pretrained": entry.get("pretrained", True)} for name, entry in space.get("datasets", {}).items()
    }
    return space | {"family": learner, "grid": grid, "presets": presets, "datasets": datasets, "model": None}


def _read_network_source(model: str, space_path: Path) -> tuple[str, str]:
    """Return the name and source text of `model`. A top-level module is treated as a file."""
    module, _, class_name = model.rpartition(":")
    if not module or not class_name.isidentifier():
        raise InputError(f"{space_path}: model must be FILE.py:Class or MODULE:Class, not {quote_text(model)}")
    try:
        path = space_path.parent / (module if module.endswith(".py") else f"{module}.py")
        if not (module.endswith(".py") or path.is_file()):
            if not ((module_spec := find_spec(module)) and module_spec.origin):
                raise ModuleNotFoundError(f"there is no module {module}")
            path = Path(module_spec.origin)
        if path.stat().st_size > MAX_SOURCE_BYTES:
            raise ValueError("the file is larger than the limit of 1 MB")
        with tokenize.open(path) as file:
            source = file.read()
    except (OSError, ImportError, ValueError, SyntaxError) as error:
        raise InputError(f"{space_path}: cannot read the model {quote_text(model)}: {error}") from error
    is_standalone = module.endswith(".py") or path.name == f"{module}.py"
    return f"{path.name}:{class_name}" if is_standalone else model, source


def _merge_mappings(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    nested_keys = {key for key, value in changes.items() if isinstance(value, dict) and isinstance(base.get(key), dict)}
    nested_keys -= {
        key for key in nested_keys if {"low", "over"} & {*changes[key], *base[key]}
    }  # ranges are not merged
    return base | {
        key: _merge_mappings(base[key], value) if key in nested_keys else value for key, value in changes.items()
    }
