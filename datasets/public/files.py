"""Readers for published files, whose column names are fixed."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from graphtune.datasets.config import Task
from graphtune.datasets.graphs.featuriser import Featuriser
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.io.cells import TableCells
from graphtune.datasets.io.tables import Table
from graphtune.datasets.io.text import open_text
from graphtune.datasets.pairs.column_mapping import ColumnMapping
from graphtune.datasets.pairs.rows import PairRows, parse_pair_rows
from graphtune.errors import InputError


def read_records(path: Path, *column_names: str, separator: str = ",") -> list[list[str]]:
    """Return the cells under `column_names` for each row of `path`."""
    reader = csv.DictReader(open_text(path), delimiter=separator, restval="")
    if missing := set(column_names) - set(reader.fieldnames or ()):
        raise InputError(f"{path} is not the published file: it has no column {', '.join(sorted(missing))}")
    return [[record[column_name] for column_name in column_names] for record in reader]


def build_cells(name: str, header: Sequence[str], cells: Iterable[Sequence[str]]) -> TableCells:
    return TableCells(Table(name, list(header), lambda: enumerate(map(list, cells), 2), ","))


def build_pair_rows(
    name: str, header: Sequence[str], cells: Iterable[Sequence[str]], task: Task, featuriser: Featuriser | None = None
) -> PairRows:
    """Parse `cells`, whose columns are first, second and the targets. With no target, all rows are positives."""
    mapping = ColumnMapping((0, 1), targets=tuple(range(2, len(header))))
    return parse_pair_rows(build_cells(name, header, cells), featuriser or MoleculeFeaturiser(), mapping, task=task)
