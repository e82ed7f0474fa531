"""Drug-drug interactions."""

from dataclasses import replace
from pathlib import Path

from graphtune.datasets.pairs.rows import PairRows
from graphtune.datasets.public.files import build_pair_rows, read_records

SMILES_COLUMNS = ("smiles_1", "smiles_2")


def read_chchminer(paths: list[Path], seed: int) -> PairRows:
    """The positives of all three files. Their negatives overlap the positives, so only their drugs are kept."""
    merged = [record for path in paths for record in read_records(path, *SMILES_COLUMNS, "label")]
    rows = build_pair_rows("ChChMiner", [*SMILES_COLUMNS, "interaction"], merged, "binary")
    is_positive = rows.target == 1
    return replace(
        rows.select_rows(is_positive),
        notes=[f"the {(~is_positive).sum():,} published negatives are not used: some are also positives"],
    )


def read_zhangddi(paths: list[Path], seed: int) -> PairRows:
    """The upper triangle of the interaction matrix, among the drugs that have a structure."""
    smiles = dict(read_records(paths[1], "cid", "smiles"))
    drugs = [drug for (drug,) in read_records(paths[0], "")]
    positives = [
        (smiles.get(drugs[i], ""), smiles.get(drugs[j], ""))
        for i, matrix_row in enumerate(read_records(paths[0], *drugs))
        for j in range(i + 1, len(drugs))
        if matrix_row[j] == "1"
    ]
    return build_pair_rows("ZhangDDI", SMILES_COLUMNS, positives, "binary")


def read_drugbank(paths: list[Path], seed: int) -> PairRows:
    smiles = dict(read_records(paths[1], "drug_id", "smiles"))
    records = read_records(paths[0], "drug1", "drug2", "Label", separator="\t")
    cells = [(smiles.get(first, ""), smiles.get(second, ""), label) for first, second, label in records]
    return build_pair_rows(paths[0].name, [*SMILES_COLUMNS, "type"], cells, "multiclass")
