"""Tables as people save them give the clean table's pairs, or a message that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest

from graphtune import InputError
from graphtune.datasets.pairs.data import Pairs
from tests.samples import HEADER, ROWS, make_pairs, make_shards, write_csv

CLEAN = "\n".join(",".join(map(str, row)) for row in [HEADER, *ROWS]) + "\n"
LINES = CLEAN.splitlines()


def encode_lines(lines):
    return "\n".join(lines).encode()


def prepend_column(column_name, cell):
    return encode_lines([f"{column_name},{LINES[0]}", *(f"{cell(i)},{line}" for i, line in enumerate(LINES[1:]))])


FILE_VARIANTS = {
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252 with non-breaking spaces": CLEAN.replace(",", "\xa0,").replace("energy", "énergie").encode("cp1252"),
    "semicolons and decimal commas": encode_lines(
        f"{a};{b};{c.replace('.', ',')}" for a, b, c in (line.split(",") for line in LINES)
    ),
    "titles": encode_lines(["Solvation data, 2026", "", "Exported by,lab 4,", *LINES]),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n").encode(),
    "case and spaces": encode_lines([" SOLUTE , Solvent SMILES,Energy ", *LINES[1:]]),
    "unnamed index": prepend_column("", str),
    "third SMILES column": prepend_column("counterion", lambda i: "[K+]"),
    "names under the role's heading": prepend_column("solute", lambda i: f"compound {i}").replace(
        b",solute,", b",solute_smiles,"
    ),
    "columns reversed": encode_lines(",".join(line.split(",")[::-1]) for line in LINES),
    "rows reversed": encode_lines([LINES[0], *LINES[:0:-1]]),
    "respelt SMILES": CLEAN.replace("\nCCO,", "\n[CH3:1]C[OH],").replace("\nc1ccccc1,", "\nC1=CC=CC=C1,").encode(),
    "minus signs": CLEAN.replace(",-", ",\u2212").encode(),
}


@pytest.fixture(scope="module")
def clean_shards(tmp_path_factory):
    return make_shards(write_csv(tmp_path_factory.mktemp("clean") / "clean.csv"))


def test_the_clean_table_keeps_every_row_and_value(clean_shards):
    pairs = Pairs.from_shards(clean_shards)
    assert sorted(pairs.target) == sorted(row[2] for row in ROWS)
    assert {"NO", "CO", "[2H]O[2H]", "*CC(*)C"} <= set(pairs.names)
    assert [ROWS[row - 2][2] for row in pairs.row] == pairs.target.tolist()


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_text_as_people_save_it_gives_the_clean_result(tmp_path, clean_shards, name):
    (tmp_path / "t.csv").write_bytes(FILE_VARIANTS[name])
    assert make_shards(tmp_path / "t.csv").metadata.fingerprint == clean_shards.metadata.fingerprint


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xlsx", "t.parquet"])
def test_other_formats_give_the_clean_result(tmp_path, clean_shards, name):
    frame, path = pd.DataFrame(ROWS, columns=HEADER), tmp_path / name
    {
        "t.csv.gz": lambda: path.write_bytes(gzip.compress(CLEAN.encode())),
        "t.xlsx": lambda: frame.to_excel(path, startrow=2, startcol=1),
        "t.parquet": lambda: frame.to_parquet(path),
    }[name]()
    assert make_shards(path).metadata.fingerprint == clean_shards.metadata.fingerprint


def test_a_workbook_with_two_sheets_of_pairs_asks_which(tmp_path, clean_shards):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"note": ["read me"]}).to_excel(workbook, sheet_name="About")
        pd.DataFrame(ROWS[:50], columns=HEADER).to_excel(workbook, sheet_name="Old")
        pd.DataFrame(ROWS, columns=HEADER).to_excel(workbook, sheet_name="New")
    with pytest.raises(InputError, match=r'--sheet, from "Old", "New"'):
        make_shards(tmp_path / "t.xlsx")
    assert make_shards(tmp_path / "t.xlsx", sheet="new").metadata.fingerprint == clean_shards.metadata.fingerprint


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (["CC O", "O", 1], "space inside"),
        (["CCÖ", "O", 1], "not a SMILES"),
        (["CCO", "gas", 1], 'column "solvent": "gas" is not a SMILES'),
        (["C(C)(C)(C)(C)C", "O", 1], "valences"),
        (["C" * 1001, "O", 1], "1,001 atoms"),
        (["CCO", "O", "1-10"], '"1-10" is not a plain number'),
        (["CCO", "O", "4.5 %"], "not a plain number"),
        (["CCO", "O", "1,234"], "not a plain number"),
        (["CCO", "O", "inf"], "not a plain number"),
        (["CCO", "O", "n/a"], "no value"),
        (["CCO", "O", "NaN"], "no value"),
        (["CCO", "O", -4, 5], "4 cells under 3 headings"),
    ],
)
def test_a_bad_row_is_left_out_with_its_number_and_reason(tmp_path, clean_shards, row, reason):
    shards = make_shards(write_csv(tmp_path / "t.csv", [row, *ROWS]))
    (entry,) = shards.tables["audit"].to_pylist()
    assert entry["row"] == 2
    assert reason in entry["reason"]
    assert sum(shards.metadata.left_out.values()) == 1
    assert shards.metadata.fingerprint == clean_shards.metadata.fingerprint


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (LINES[0].encode(), "no rows"),
        (prepend_column("temperature", lambda i: 290 + i), 'Candidates: "temperature", "energy"'),
        (prepend_column("solvent", lambda i: "CC"), "name the same molecule"),
        (prepend_column("c", lambda i: "CC").replace(b"solute,solvent", b"a,b"), "--first and --second"),
        (encode_lines([*LINES, *["CCO,O,1-10"] * 20]), "20 of 140 rows would be left out"),
        (encode_lines([LINES[0], '"CCO,O,1', *LINES[1:]]), "line 2"),
        (encode_lines([LINES[0], *(f'C{"C" * i},O,"1,{200 + i}"' for i in range(40))]), "decimal comma or a thousands"),
        (encode_lines(LINES[:5]), "Add rows"),
        (bytes(range(256)) * 20, r"t\.csv"),
    ],
    ids=range(10),
)
def test_an_unusable_table_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        make_shards(tmp_path / "t.csv")


def test_two_targets_with_one_heading_are_not_chosen_between(tmp_path):
    (tmp_path / "t.csv").write_bytes(prepend_column("energy", lambda i: i / 3))
    with pytest.raises(InputError, match="columns 1 and 4"):
        make_shards(tmp_path / "t.csv", target="energy")


@pytest.mark.parametrize(("yes", "no"), [("1.0", "0.0"), ("yes", "NO"), ("TRUE", "false"), ("Y", "N"), ("1", "-1")])
def test_labels_in_any_spelling_are_binary(tmp_path, yes, no):
    pairs = make_pairs(write_csv(tmp_path / "t.csv", [[a, b, yes if value > 1 else no] for a, b, value in ROWS]))
    assert pairs.spec.task == "binary"
    assert pairs.target.tolist() == [ROWS[row - 2][2] > 1 for row in pairs.row]


def test_words_are_classes_whatever_their_case(tmp_path):
    words = ["minor", "Major", "none", "major"]
    pairs = make_pairs(write_csv(tmp_path / "t.csv", [[a, b, words[i % 4]] for i, (a, b, _) in enumerate(ROWS)]))
    assert set(pairs.spec.classes) == {"minor", "Major", "none"}


def test_a_list_of_positives_gets_as_many_negatives_and_says_so(tmp_path):
    positives = [row[:2] for row in ROWS[25::3]]
    shards = make_shards(write_csv(tmp_path / "t.csv", positives, ["a", "b"]), ordered=False, default_task="binary")
    assert np.bincount(Pairs.from_shards(shards).target.astype(int)).tolist() == [len(positives)] * 2
    assert "negatives sampled" in shards.metadata.notes[0]


def test_conditions_and_the_users_split_are_taken_as_given(tmp_path):
    parts = ["Train", "train", "train", "valid", "TEST"]
    rows = [[*row, 280 + i, parts[i % 5]] for i, row in enumerate(ROWS[25:])]
    pairs = make_pairs(
        write_csv(tmp_path / "t.csv", rows, [*HEADER, "T (K)", "set"]), extra=("t (k)",), split_column="set"
    )
    assert pairs.extra[:, 0].tolist() == (278 + pairs.row).tolist()
    assert pairs.split.tolist() == [[0, 0, 0, 1, 2][(row - 2) % 5] for row in pairs.row]


def test_a_respelt_repeat_shares_its_split_and_its_conflict_is_reported(tmp_path):
    shards = make_shards(write_csv(tmp_path / "t.csv", [*ROWS, *[["OCC", "[OH2]", 9.5 + i] for i in range(9)]]))
    pairs = Pairs.from_shards(shards)
    repeats = [
        pairs.names[a] == "CCO" and pairs.names[b] == "O" for a, b in zip(pairs.first, pairs.second, strict=True)
    ]
    assert len(set(pairs.split[repeats])) == 1
    assert sorted(pairs.row[repeats]) == shards.tables["audit"]["row"].to_pylist()
    assert "10 rows repeat a pair with a different target" in shards.metadata.notes[-1]
