"""`.smi` files."""

import re
from itertools import islice
from pathlib import Path

from graphtune.datasets.graphs import solvents
from graphtune.datasets.io.tables import CX_EXTENSION, format_cell, normalize_column_name
from graphtune.datasets.io.text import open_text
from graphtune.errors import InputError

MAX_LIST_LENGTH = 200_000
_ENTRY_PATTERN = re.compile(rf"([^#\s]\S*(?:{CX_EXTENSION})?)\s*(.*)")


def read_smiles_list(path: Path) -> list[tuple[str, str]]:
    """Return (molecule, label) for each line of `path`. The optional label follows white space."""
    lines = filter(None, (_ENTRY_PATTERN.match(format_cell(line)) for line in open_text(path)))
    entries = list(map(_split_entry, islice(lines, MAX_LIST_LENGTH + 2)))
    entries = entries[1:] if entries and "smiles" in normalize_column_name(entries[0][0]) else entries
    if not 0 < len(entries) <= MAX_LIST_LENGTH:
        raise InputError(f"{path.name} must list between 1 and {MAX_LIST_LENGTH:,} molecules, one a line")
    molecules = {molecule for molecule, _ in entries}
    if (abbreviations := solvents.find_smiles_abbreviations(molecules)) and solvents.are_solvent_names(molecules):
        raise solvents.make_abbreviation_error(abbreviations[0], path.name)
    return entries


def _split_entry(line: re.Match[str]) -> tuple[str, str]:
    """A solvent name ends only at a tab, so that `pyridine N-oxide` is not read as pyridine with a label."""
    if line[2] and solvents.begins_solvent_name(line[1]):
        name, _, label = line[0].partition("\t")
        return name.strip(), label.strip()
    return line[1], line[2]
