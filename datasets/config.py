"""The options that select, parse and split a dataset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from graphtune.errors import InputError

Task = Literal["regression", "binary", "multiclass"]
SplitKind = Literal["random", "cold", "cold-both", "scaffold"]
Transform = Literal["log10"]


@dataclass(frozen=True, kw_only=True)
class DatasetConfig:
    """Everything that determines the content of a set of shards, besides the source bytes."""

    dataset: str | None = None
    data: Path | None = None
    graphs: Path | None = None
    sheet: str | None = None
    first: str | None = None
    second: str | None = None
    target: str | tuple[str, ...] = ()
    extra: tuple[str, ...] = ()
    component: tuple[tuple[str, str | None], ...] = ()  # the molecule and fraction column names of each
    ignore: tuple[str, ...] = ()
    weight: str | None = None
    transform: Transform | None = None
    metric: str | None = None
    split_column: str | None = None
    task: Task | None = None
    split: SplitKind | None = None  # None selects the default of the dataset or kind of example
    keep_order: bool = False
    exclude: Path | None = None
    seed: int = 0
    # The rest comes from the space.
    examples: str = "pairs"
    roles: tuple[str, str] = ("first", "second")
    ordered: bool = True
    default_task: Task = "regression"

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target

    def get_single_target(self) -> str | None:
        if len(self.targets) > 1:
            raise InputError(
                f"this space learns one target, and --target names {len(self.targets)}. Search each in turn"
            )
        return next(iter(self.targets), None)

    def reject_options(self, reason: str, *options: str) -> None:
        """Raise `InputError` with `reason` if any of `options` differs from its default."""
        for option in options:
            if getattr(self, option) != getattr(DatasetConfig, option):
                raise InputError(f"--{option.replace('_', '-')} does not apply here: {reason}")
