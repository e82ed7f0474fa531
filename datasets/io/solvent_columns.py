"""Checks on the columns of a table that hold solvent names."""

from collections.abc import Callable, Iterable

from graphtune.datasets.graphs import solvents
from graphtune.datasets.io.tables import Table
from graphtune.errors import InputError, quote_text

MAX_COMPARED_PAIRS = 200


def is_label_column(table: Table, name_column: int, smiles_column: int) -> bool:
    """Return whether most solvent names in `name_column` name the molecule that their row has in `smiles_column`."""
    from graphtune.datasets.graphs.molecules import try_canonicalise_smiles  # training must not import RDKit

    smiles_by_name = {name: solvents.get_solvent_smiles(name) for name in table.value_counts[name_column]}
    cell_pairs = {(smiles_by_name[cells[name_column]], cells[smiles_column]) for _, cells in table.rows}
    smiles_pairs = sorted((named, written) for named, written in cell_pairs if named and written)
    sample = smiles_pairs[:: len(smiles_pairs) // MAX_COMPARED_PAIRS + 1]
    match_count = sum(try_canonicalise_smiles(named) == try_canonicalise_smiles(written) for named, written in sample)
    return 2 * match_count > len(sample)


def check_solvent_names(table: Table, molecule_columns: Iterable[int], is_item: Callable[[str], bool]) -> None:
    """Raise `InputError` if a column of solvent names has one as its heading, or an abbreviation that is a SMILES."""
    for column in molecule_columns:
        column_name, texts = table.header[column], table.value_counts[column]
        if solvents.is_solvent_name(column_name) and solvents.are_solvent_names(texts):
            raise InputError(
                f"{table.name}: the heading {quote_text(column_name)} is a solvent, so the table seems to have no "
                "header. Add a row of column names"
            )
        abbreviations = list(filter(is_item, solvents.find_smiles_abbreviations(texts)))
        if abbreviations and solvents.are_solvent_names(texts):
            number, text = next((number, row[column]) for number, row in table.rows if row[column] in abbreviations)
            raise solvents.make_abbreviation_error(text, table.format_location(number, column))
