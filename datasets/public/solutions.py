"""A solute or chromophore in a solvent."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.pairs.rows import PairRows, read_pair_rows
from graphtune.datasets.public.files import build_pair_rows, read_records


def read_combisolv(paths: list[Path], seed: int) -> PairRows:
    cells = []
    for pair_id, energy in read_records(paths[0], "ssid", "dgsolv"):
        solvent, _, solute = pair_id.partition(".")
        cells.append((solute, solvent, energy))
    return build_pair_rows(paths[0].name, ["solute", "solvent", "dgsolv"], cells, "regression")


def read_subset(paths: list[Path], seed: int) -> PairRows:
    return _read_solution_rows(paths[0], "Gsolv")


def read_energies(paths: list[Path], seed: int) -> PairRows:
    return _read_solution_rows(paths[0], "dgsolv")


def read_combisolu(paths: list[Path], seed: int) -> PairRows:
    return _read_solution_rows(paths[0], "experimental_logS [mol/L]", "temperature")


def read_absorption(paths: list[Path], seed: int) -> PairRows:
    return _read_solution_rows(paths[0], "Absorption max (nm)")


def read_emission(paths: list[Path], seed: int) -> PairRows:
    return _read_solution_rows(paths[0], "Emission max (nm)")


def read_lifetime(paths: list[Path], seed: int) -> PairRows:
    rows = _read_solution_rows(paths[0], "Lifetime (ns)")
    return replace(rows, target=np.log(rows.target), target_names=("ln Lifetime (ns)",))


def read_optical(paths: list[Path], seed: int) -> PairRows:
    rows = _read_solution_rows(paths[0], ("Absorption max (nm)", "Emission max (nm)", "Lifetime (ns)"))
    target = np.column_stack([rows.target[:, :2], np.log(rows.target[:, 2])])
    return replace(rows, target=target, target_names=(*rows.target_names[:2], "ln Lifetime (ns)"))


def _read_solution_rows(path: Path, target: str | tuple[str, ...], *extra: str) -> PairRows:
    config = DatasetConfig(data=path, roles=("solute", "solvent"), target=target, extra=extra, task="regression")
    return read_pair_rows(config, MoleculeFeaturiser(), validate=False)
