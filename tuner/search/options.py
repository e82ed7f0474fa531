"""The options of a search, which the command line and the Python API share."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from graphtune.datasets.config import DatasetConfig, SplitKind, Task, Transform
from graphtune.errors import InputError, make_unknown_name_error, quote_text
from graphtune.tuner.values import to_list

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphtune.search_spaces.schema import SearchSpace

FilePath = str | PathLike[str]

MAX_REPEATS = 100
TABLE_OPTIONS = (
    "graphs",
    "sheet",
    "first",
    "second",
    "target",
    "extra",
    "ignore",
    "split_column",
    "task",
    "component",
    "weight",
    "transform",
)
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


@dataclass(frozen=True)
class SearchOptions:
    """Each field is the flag of the same name (docs/python.md)."""

    space: str
    _: KW_ONLY
    dataset: str | None = None
    data: "FilePath | DataFrame | None" = None
    graphs: FilePath | None = None
    sheet: str | None = None
    first: str | None = None
    second: str | None = None
    target: Sequence[str] | None = ()
    extra: Sequence[str] = ()
    component: Sequence[str | Sequence[str | None]] = ()  # a molecule column and an optional fraction column
    ignore: Sequence[str] = ()
    weight: str | None = None
    transform: Transform | None = None
    split_column: str | None = None
    task: Task | None = None
    split: SplitKind | None = None
    keep_order: bool = False
    exclude: FilePath | None = None
    seed: int = 0
    preset: str = "auto"
    learners: Sequence[str] = ()
    metric: str | None = None
    prevalence: float | None = None
    init: FilePath | None = None
    out: FilePath | None = None
    trials: int | None = None
    repeats: int = 1
    epochs: int | None = None
    time_budget: str | float | None = None  # seconds, or text such as "30m"
    set: Mapping[str, Any] = field(default_factory=dict)  # a value fixes a setting; a list is searched
    no_prune: bool = False
    no_pretrained: bool = False
    cpus_per_trial: int | None = None
    gpus_per_trial: float | None = None
    max_concurrent: int | None = None
    stack_size: int | None = None
    address: str | None = None
    cluster: FilePath | None = None
    dry_run: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "space", str(self.space))
        for name in ("target", "extra", "component", "ignore", "learners"):
            value = getattr(self, name)
            if value is None:
                value = ()
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))
        object.__setattr__(self, "component", tuple(map(_parse_component, self.component)))
        learners = (name.strip().lower() for names in self.learners for name in names.split(","))
        object.__setattr__(self, "learners", tuple(dict.fromkeys(learners)))
        if self.prevalence is not None and not 0 < self.prevalence < 1:
            raise InputError(
                f"--prevalence is the fraction of positive pairs and must be between 0 and 1, got {self.prevalence}"
            )
        for name in ("trials", "epochs", "cpus_per_trial", "max_concurrent", "stack_size"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{_format_flag(name)} must be at least 1, got {value}")
        if not 1 <= self.repeats <= MAX_REPEATS:
            raise InputError(f"--repeats must be between 1 and {MAX_REPEATS}, got {self.repeats}")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"--seed must be between 0 and 2147483647, got {self.seed}")
        if not 0 <= (self.gpus_per_trial or 0) <= 1:
            raise InputError(f"--gpus-per-trial must be between 0 and 1 (one GPU), got {self.gpus_per_trial}")
        for name, literal in (("split", SplitKind), ("task", Task), ("transform", Transform)):
            if (value := getattr(self, name)) not in (None, *get_args(literal)):
                raise make_unknown_name_error(name, value, get_args(literal))
        for name, conflicting_name in (("dataset", "data"), ("address", "cluster")):
            if getattr(self, name) is not None and getattr(self, conflicting_name) is not None:
                raise InputError(f"give --{name} or --{conflicting_name}, not both")
        if self.data is None and (table_options := [name for name in TABLE_OPTIONS if getattr(self, name)]):
            raise InputError(f"{_format_flag(table_options[0])} describes a table of your own, so it needs --data")
        if self.time_budget_seconds <= 0:
            raise InputError(f"--time-budget must be more than zero, got {self.time_budget}")

    @property
    def is_time_limited(self) -> bool:
        """Whether trials start until `time_budget` is spent, because `trials` is not set."""
        return bool(self.time_budget) and not self.trials

    @property
    def time_budget_seconds(self) -> float:
        if not isinstance(self.time_budget, str):
            return math.inf if self.time_budget is None else self.time_budget
        text = self.time_budget.lower().replace(" ", "")
        if not re.fullmatch(r"(\d+(\.\d+)?(min|[smhd]))*(\d+(\.\d+)?)?", text):
            raise InputError(
                f"--time-budget {quote_text(self.time_budget)} is not a duration such as 90s, 30m or 1h30m"
            )
        return sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in re.findall(r"([\d.]+)([a-z]*)", text))

    @property
    def can_use_gpu(self) -> bool:
        """Whether scoring, which runs on the driver, may use a GPU."""
        return self.gpus_per_trial != 0

    def to_dataset_config(self, space: "SearchSpace") -> DatasetConfig:
        from graphtune.models.family import get_family

        if self.data is None and not space.datasets:
            raise InputError(f"the {space.name} space has no built-in dataset. Give your table with --data")
        dataset = None if self.data is not None else self.dataset or next(iter(space.datasets))
        if dataset is not None and dataset not in space.datasets:
            raise make_unknown_name_error(f"{space.name} dataset", dataset, space.datasets)
        return DatasetConfig(
            dataset=dataset,
            data=None if self.data is None else Path(self.data),
            graphs=None if self.graphs is None else Path(self.graphs),
            exclude=None if self.exclude is None else Path(self.exclude),
            **{name: getattr(self, name) for name in (*TABLE_OPTIONS[1:], "split", "keep_order", "seed", "metric")},
            examples="graphs" if space.single else get_family(space.family).example_kind,
            roles=space.roles,
            ordered=space.ordered or self.keep_order,
            default_task=space.task,
        )

    def to_arguments(self) -> list[str]:
        """Return the command-line arguments that are equivalent to these options."""
        arguments = []
        for option in fields(self):
            flag, value = _format_flag(option.name), getattr(self, option.name)
            if option.name == "set":
                value = [f"{key}={','.join(map(str, to_list(values)))}" for key, values in value.items()]
            if option.name == "component":
                for column_names in value:
                    arguments += [flag, *filter(None, column_names)]
            elif option.default is MISSING or value != option.default:
                for item in to_list(value):
                    if item is True:
                        arguments.append(flag)
                    elif str(item).startswith("-"):  # argparse would parse a separate argument as a flag
                        arguments.append(f"{flag}={item}")
                    else:
                        arguments += [flag, str(item)]
        return arguments


def _parse_component(component: str | Sequence[str | None]) -> tuple[str, str | None]:
    molecule_column, *fraction_columns = to_list(component) or [None]
    if not isinstance(molecule_column, str) or len(fraction_columns) > 1:
        raise InputError(f"--component takes a molecule column and at most one fraction column, got {component!r}")
    return molecule_column, fraction_columns[0] if fraction_columns else None


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")
