"""Which columns of a table hold the molecules, fractions, targets and conditions, and the flags that name them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.io import columns
from graphtune.datasets.io.mixture_fractions import ComponentColumns
from graphtune.datasets.io.tables import Table
from graphtune.errors import InputError, quote_text

ItemPredicate = Callable[[str], bool]


@dataclass(frozen=True)
class ColumnMapping:
    molecules: tuple[int, ...]  # one molecule, a pair, a solute and its solvent's components, or components alone
    fractions: tuple[int | None, ...] = ()  # one for each component
    targets: tuple[int, ...] = ()  # with none, every row is a positive
    extra: tuple[int, ...] = ()
    split: int | None = None
    weight: int | None = None
    ignored: tuple[int, ...] = ()
    roles_named: bool = True  # False where the columns were taken left to right

    @property
    def components(self) -> tuple[int, ...]:
        return self.molecules[len(self.molecules) - len(self.fractions) :]

    @property
    def has_solute(self) -> bool:
        return len(self.molecules) == len(self.fractions) + 1

    @property
    def used_columns(self) -> list[int]:
        every = (*self.molecules, *self.fractions, *self.targets, *self.extra, self.split, self.weight)
        return [column for column in every if column is not None]

    @property
    def assigned_columns(self) -> list[int]:
        return [*self.used_columns, *self.ignored]

    def get_component_columns(self, table: Table) -> ComponentColumns:
        return tuple(
            (table.header[molecule], None if fraction_column is None else table.header[fraction_column])
            for molecule, fraction_column in zip(self.components, self.fractions, strict=True)
        )


def require_distinct_columns(table: Table, mapping: ColumnMapping) -> None:
    for column, count in Counter(mapping.assigned_columns).items():
        if count > 1:
            raise InputError(f"{table.name}: column {quote_text(table.header[column])} is used twice. Check the flags")


def map_flagged_columns(table: Table, config: DatasetConfig, target_columns: Sequence[int]) -> ColumnMapping:
    """Return the mapping of `target_columns` and of the columns that `config` names, except --first and --second."""

    def get_optional_index(column_name: str | None) -> int | None:
        return None if column_name is None else columns.get_column_index(table, column_name)

    return ColumnMapping(
        molecules=tuple(columns.get_column_index(table, column_name) for column_name, _ in config.component),
        fractions=tuple(get_optional_index(column_name) for _, column_name in config.component),
        targets=tuple(target_columns),
        extra=tuple(columns.get_column_index(table, column_name) for column_name in config.extra),
        split=get_optional_index(config.split_column),
        weight=get_optional_index(config.weight),
        ignored=tuple(sorted(set(columns.find_listed_columns(table, config.ignore)))),
    )
