"""Single molecules and graphs with labels."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from graphtune.datasets.graphs.featuriser import Featuriser
from graphtune.datasets.graphs.graph_files import GraphFile
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.io.text import open_text
from graphtune.datasets.io.values import SPLITS
from graphtune.datasets.pairs.column_mapping import ColumnMapping
from graphtune.datasets.pairs.rows import PairRows, parse_pair_rows
from graphtune.datasets.public.files import build_cells, read_records

TOX21_TARGETS = [f"NR-{name}" for name in ("AR", "AR-LBD", "AhR", "Aromatase", "ER", "ER-LBD", "PPAR-gamma")]
TOX21_TARGETS += [f"SR-{name}" for name in ("ARE", "ATAD5", "HSE", "MMP", "p53")]


def read_tox21(paths: list[Path], seed: int) -> PairRows:
    return _read_assays(paths[0], TOX21_TARGETS)


def read_hiv(paths: list[Path], seed: int) -> PairRows:
    return _read_assays(paths[0], ["HIV_active"])


def read_zinc(paths: list[Path], seed: int) -> PairRows:
    indices = read_records(paths[1], *SPLITS)
    split = {int(float(cell)): name for row in indices for name, cell in zip(SPLITS, row, strict=True) if cell}
    cells = [[*record, split.get(i, "")] for i, record in enumerate(read_records(paths[0], "SMILES", "score"))]
    table_cells = build_cells(paths[0].name, ["smiles", "score", "split"], cells)
    return parse_pair_rows(
        table_cells, MoleculeFeaturiser(), ColumnMapping((0,), targets=(1,), split=2), task="regression"
    )


def read_satisfiability(paths: list[Path], seed: int) -> PairRows:
    """Graphs 2k and 2k + 1 are 1-WL equivalent and have opposite labels, so they form one group."""
    lines = [json.loads(line) for line in open_text(paths[0]) if line.strip()]
    cells = [[str(line["id"]), str(line["label"])] for line in lines]
    rows = _parse_binary_rows(paths[0], ["id", "satisfiable"], cells, GraphFile.from_file(paths[0]))
    return replace(rows, group=(rows.number - 2) // 2)


def _read_assays(path: Path, targets: list[str]) -> PairRows:
    header = ["smiles", *targets]
    return replace(
        _parse_binary_rows(path, header, read_records(path, *header), MoleculeFeaturiser()), default_split="scaffold"
    )


def _parse_binary_rows(
    path: Path, header: list[str], cells: Iterable[Sequence[str]], featuriser: Featuriser
) -> PairRows:
    mapping = ColumnMapping((0,), targets=tuple(range(1, len(header))))
    return parse_pair_rows(build_cells(path.name, header, cells), featuriser, mapping, task="binary")
