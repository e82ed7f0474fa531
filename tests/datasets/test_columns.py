"""Columns are found where one reading is possible. Otherwise the error names the flag that works."""

import itertools
import os
import random
import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphtune
from graphtune import InputError
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.io.lists import read_smiles_list
from graphtune.datasets.pairs.prediction_columns import open_prediction_table
from graphtune.datasets.triples.build import read_triples
from graphtune.tuner.cli.arguments import build_parser
from graphtune.tuner.cli.commands import main
from tests.samples import (
    HEADER,
    ROWS,
    SOLUTES,
    TRIPLE_HEADER,
    make_kinship_triples,
    make_occupation_triples,
    make_pairs,
    make_shards,
    read_csv,
    write_csv,
)

DRUGS = ["C" * length + end for length in range(1, 10) for end in "ONS"]
PAIRS = [list(pair) for pair in itertools.combinations(DRUGS, 2)]
DDI = {"roles": ("first", "second"), "ordered": False, "default_task": "binary"}
MOLECULES = [[smiles, len(smiles) / 4] for smiles in (*DRUGS, *(f"C1{'C' * size}C1" for size in range(1, 31)))]


@pytest.fixture
def write_table(tmp_path):
    return lambda header, rows: write_csv(tmp_path / "t.csv", rows, header)


def duplicate_rows(first_cell, second_cell):
    return [[a, b, cell, value + shift] for a, b, value in ROWS for shift, cell in enumerate((first_cell, second_cell))]


LAYOUTS = {
    "sorted classes": (
        ["drug_a", "drug_b", "outcome", "note"],
        [[*pair, "safe" if i < 300 else "toxic", f"case {i}"] for i, pair in enumerate(PAIRS)],
        DDI,
    ),
    "positives in both orders": (
        ["drug1", "drug2"],
        [*PAIRS[::4], *(pair[::-1] for pair in PAIRS[::8])],
        DDI | {"ordered": True},
    ),
    "bad rows and a condition": (
        ["Label", "solute_smi", "solvent_smi", "P", "logS"],
        [
            [i, *row]
            for i, row in enumerate([*duplicate_rows(1.5, 2.5), ["xx", "yy", "high", "low"], ["xx", "O", 1, 1]])
        ],
        {"extra": ("P",)},
    ),
    "scaffolds": (["smiles", "logP"], MOLECULES, {"examples": "graphs", "split": "scaffold"}),
    "triples": (TRIPLE_HEADER, [*make_kinship_triples("a", 8), ["source", "type", "object"]], {"examples": "triples"}),
    "classes of edges": (TRIPLE_HEADER, make_occupation_triples(), {"examples": "classes"}),
}


@pytest.mark.parametrize("name", LAYOUTS)
@settings(max_examples=8)
@given(seed=st.integers(0, 2**31))
def test_the_order_of_rows_and_headed_columns_changes_nothing(tmp_path_factory, name, seed):
    (header, rows, options), directory, rng = LAYOUTS[name], tmp_path_factory.mktemp("order"), random.Random(seed)
    order = rng.sample(range(len(header)), len(header))
    shuffled = [[row[i] for i in order] for row in (header, *rng.sample(rows, len(rows)))]
    expected = make_shards(write_csv(directory / "t.csv", rows, header), **options).metadata
    actual = make_shards(write_csv(directory / "t.csv", shuffled[1:], shuffled[0]), **options).metadata
    assert actual.model_dump(exclude={"notes"}) == expected.model_dump(exclude={"notes"})


def test_a_class_that_starts_late_in_the_file_is_seen(write_table):
    header, rows, options = LAYOUTS["sorted classes"]
    shards = make_shards(write_table(header, rows), **options)
    assert shards.metadata.spec["classes"] == ["safe", "toxic"]
    assert shards.metadata.notes[0] == 'columns not used: "note"'


@pytest.mark.parametrize(("column_name", "start"), [("PairID", 1), ("Label", 0), ("Serial", 5000)])
def test_a_counter_is_no_target(write_table, column_name, start):
    path = write_table(["a", "b", column_name], [[*pair, i] for i, pair in enumerate(PAIRS[::3], start)])
    with pytest.raises(InputError, match="--target none"):
        make_shards(path, **DDI)
    assert make_pairs(path, **DDI, target="none").target.sum() == len(PAIRS[::3])


def test_a_literature_source_is_the_last_resort_for_a_target(write_table):
    rows = [[*row, 2000 + i % 7, f"paper {i % 7}"] for i, row in enumerate(ROWS)]
    assert make_pairs(write_table([*HEADER, "Year", "source"], rows)).spec.target == "energy"
    assert make_pairs(write_table(["solute", "solvent", "reference"], ROWS)).spec.target == "reference"
    with pytest.raises(InputError, match=r'Candidates: "reference logS", "other"$'):
        make_pairs(write_table(["solute", "solvent", "reference logS", "other", "source"], rows))


def test_a_refractive_index_is_no_counter(write_table):
    rows = [[i, *row] for i, row in enumerate(ROWS)]
    assert (
        make_pairs(write_table(["Label", "solute", "solvent", "refractive index"], rows)).spec.target
        == "refractive index"
    )


@pytest.mark.parametrize(
    ("second", "first"),
    [("solvent_smi", "solute_smi"), ("SMILES_1", "SMILES_0"), ("SolventSMILES", "x"), ("mol_b", "mol_a")],
)
def test_headings_give_the_roles(write_table, first, second):
    pairs = make_pairs(write_table([second, first, "y"], [[b, a, value] for a, b, value in ROWS]))
    assert pairs.spec.headings == (first, second)
    assert len(set(pairs.first)) == len(SOLUTES)


def test_numbered_columns_keep_their_order_when_prediction_counts_from_another_number(write_table):
    spec = make_pairs(write_table(["smiles_1", "smiles_2", "y"], ROWS)).spec
    _, layout = open_prediction_table(
        write_table(["SMILES_0", "SMILES_1"], [["CCO", "O"]]), spec, MoleculeFeaturiser(), (None, None), None
    )
    assert layout.molecules == (0, 1)


def test_a_heading_that_is_a_smiles_stays_a_heading(write_table):
    pairs = make_pairs(write_table(["Cation", "Anion", "P", "value"], duplicate_rows(1.5, 2.5)), extra=("P",))
    assert (len(pairs), set(pairs.extra[:, 0])) == (2 * len(ROWS), {1.5, 2.5})


def test_codes_that_start_with_a_digit_are_classes(write_table):
    codes = ["1A2", "2D6", "2E1", "3A4"]
    rows = [[*pair, codes[i % 4]] for i, pair in enumerate(PAIRS)]
    assert make_pairs(write_table(["a", "b", "enzyme"], rows)).spec.classes == tuple(codes)


@pytest.mark.parametrize(
    ("column_name", "cells", "advice"),
    [
        ("T (K)", (280, 320), "--extra 'T (K)'"),
        ("cell", ("A375", "HeLa"), "categories"),
        ("cosolvent", ("O", "CC#N"), "molecule"),
    ],
)
def test_an_unused_column_that_explains_conflicts_is_named(write_table, column_name, cells, advice):
    path = write_table(["solute", "solvent", column_name, "value"], duplicate_rows(*cells))
    with pytest.raises(InputError, match=f"(?s){re.escape(advice)}.*--ignore"):
        make_shards(path)
    assert len(make_pairs(path, ignore=(column_name,))) == 2 * len(ROWS)


@pytest.mark.parametrize(
    ("column_name", "cells"), [("Source", ("Lee", "Kim")), ("from", ("10.1000/a", "10.1000/b")), ("replicate", (1, 2))]
)
def test_a_source_or_a_counter_explains_nothing(write_table, column_name, cells):
    rows = [[i, *row] for i, row in enumerate(duplicate_rows(*cells))]
    assert len(make_pairs(write_table(["n", "solute", "solvent", column_name, "value"], rows))) == len(rows)


def test_single_molecules_stop_at_such_a_column_too(write_table):
    rows = [[smiles, temperature, value + temperature] for smiles, value in MOLECULES for temperature in (280, 320)]
    with pytest.raises(InputError, match="--ignore T"):
        make_shards(write_table(["smiles", "T", "value"], rows), examples="graphs")


def test_a_fraction_is_never_parted_from_its_molecule(write_table):
    rows = [[b, a, i / 1000, i % 7 + 0.5] for i, (a, b) in enumerate(PAIRS)]
    path = write_table(["smiles_1", "smiles_2", "x1", "value"], rows)
    with pytest.raises(InputError, match="--keep-order"):
        graphtune.prepare("ddi", data=path, extra="x1")
    graphtune.prepare("ddi", data=path, extra="x1", keep_order=True, out=(out := path.with_name("out.csv")))
    assert {(row["first"], float(row["x1"])) for row in read_csv(out)} == {(row[0], row[2]) for row in rows}
    assert not make_pairs(
        write_table(["a", "b", "Temperature (K)", "value"], rows), **DDI, extra=("temperature k",)
    ).spec.ordered


@pytest.mark.parametrize(
    ("header", "rows", "options", "message"),
    [
        (["SMILES_0", "SMILES_1", "SMILES_2", "y"], [[a, b, "O", y] for a, b, y in ROWS], {}, "--first and --second"),
        ([*HEADER, "dH"], [[*row, 1] for row in ROWS], {"target": ("energy", "dH")}, "all numbers or all"),
        (["a", "b", "label"], [[*pair, name] for pair in PAIRS for name in ("rash", "fever")], {}, "several labels"),
        (["a", "b", "cell_1", "y"], duplicate_rows("A375", "HeLa"), DDI | {"extra": ("cell_1",)}, "one molecule"),
        (HEADER, [*ROWS, *([a, "", 1] for a in SOLUTES)], {}, "(?s)24 of 144.*pure substance"),
        (["a", "b", "y"], [[*pair, int(i < 2)] for i, pair in enumerate(PAIRS[:40])], {}, "2 positive and 38 negative"),
        ([*HEADER, "T"], [[*row, "<-3" if i % 5 else 9] for i, row in enumerate(ROWS)], {"extra": ("T",)}, "a bound"),
        (["pair", "y"], [[f"{a}_{b}", y] for a, b, y in ROWS], {}, "joined pairs"),
        (HEADER, [[a, "olive oil", y] for a, _, y in ROWS], {}, 'names, such as "olive oil"'),
        (
            ["gene", "effect", "disease"],
            make_kinship_triples("a", 8),
            {"examples": "triples"},
            "may be a header.*--first",
        ),
        (
            [],
            [[h, t, r] for h, r, t in make_kinship_triples("a", 8)],
            {"examples": "triples"},
            "middle column holds entities",
        ),
    ],
    ids=range(11),
)
def test_a_refusal_names_its_cause(write_table, header, rows, options, message):
    with pytest.raises(InputError, match=message):
        make_shards(write_table(header, rows), **options)


def test_an_sdf_is_called_one(tmp_path):
    with pytest.raises(InputError, match="is an SDF"):
        make_shards(write_csv(tmp_path / "t.sdf"))


def test_several_targets_of_single_molecules_are_all_learnt(write_table):
    path = write_table(["smiles", "a", "b", "c"], [[*row, row[1] ** 2, 0.5] for row in MOLECULES])
    assert graphtune.prepare("esan", data=path, target=["a", "b"]).spec["targets"] == ["a", "b"]


def test_triples_lose_no_row_to_a_header_and_gain_none(write_table):
    rows = make_kinship_triples("a", 8)
    rows.insert(30, ["source", "type", "object"])
    expected = [list(column) for column in zip(*rows, strict=True)]
    assert read_triples(write_table([], rows)).texts == expected
    assert read_triples(write_table(["node1", "node2", "relation"], [[h, t, r] for h, r, t in rows])).texts == expected
    assert read_triples(write_table(["gene", "effect", "disease"], rows), (None, "effect", None)).texts == expected
    assert read_triples(write_table([], [[*row, ""] for row in rows])).texts == expected
    assert read_triples(write_table(TRIPLE_HEADER, [*rows[:9], TRIPLE_HEADER, *rows[9:]])).texts == expected


def test_a_list_keeps_a_cxsmiles_whole(tmp_path):
    (tmp_path / "a.smi").write_text("SMILES name\n# note\nC[C@H](N)O |&1:1| a racemate\nCCO\n")
    assert read_smiles_list(tmp_path / "a.smi") == [("C[C@H](N)O |&1:1|", "a racemate"), ("CCO", "")]


def test_no_input_and_no_unnamed_file_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHTUNE_CACHE", str(tmp_path))
    rows = [["xx", "O", 1], *ROWS]
    inputs = [write_csv(tmp_path / name, rows) for name in ("own-audit.csv", "audit.csv")]
    inputs += [write_csv(tmp_path / "left-out.csv", rows[:1] * 99 + ROWS), write_csv(tmp_path / "other.csv", ROWS[:2])]
    before = [path.read_bytes() for path in inputs]
    for _ in range(2):
        graphtune.prepare("solvation", data=inputs[0], out=tmp_path / "own.csv")
    graphtune.prepare("solvation", data=inputs[1])
    with pytest.raises(InputError, match=r"left-out-2\.csv"):
        graphtune.prepare("solvation", data=inputs[2])
    with pytest.raises(InputError, match="also the input"):
        graphtune.prepare("solvation", data=inputs[0], exclude=inputs[3], out=inputs[3])
    assert [path.read_bytes() for path in inputs] == before
    assert [read_csv(path)[0]["row"] for path in tmp_path.glob("own-audit-*.csv")] == ["2"]


SOLUBILITY = ("solute_smiles", "solvent_smiles"), "logS", ["temperature"]
PUBLIC_TABLES = [
    ("bigsoldb/bigsoldb_chemprop_nonaq", "solvation", ["--target logS", "--extra temperature"], 41_724, *SOLUBILITY),
    ("bigsoldb/solprop_chemprop_nonaq", "solvation", ["--target logS", "--extra temperature"], 5_230, *SOLUBILITY),
    (
        "activity/Brouwer_2021",
        "solvation",
        ["--target log-gamma", "--extra T"],
        20_870,
        ("Solute_SMILES", "Solvent_SMILES"),
        "log-gamma",
        ["T"],
    ),
    (
        "mixtures/published_logV",
        "solvation",
        ["--space mixture --component SMILES_0 comp_0 --component SMILES_1 comp_1 --target logV --extra T"],
        34_374,
        ("SMILES_0", "SMILES_1"),
        "logV",
        ["T"],
    ),
    (
        "mixtures/DrugSolubilityData",
        "solvation",
        [
            "--first SMILES_0 --component SMILES_1 comp_1 --component SMILES_2 comp_2 --target LogS "
            "--extra 'Temperature, K'"
        ],
        27_166,
        ("SMILES_0", "SMILES_1"),
        "LogS",
        ["Temperature, K"],
    ),
    ("synergy/new_labels_0_10", "ddi", ["--extra cell"], 12_415, ("drug1", "drug2"), "label", ["cell"]),
    ("cocrystal/2_meps_dataset", "ddi", [], 432, ("smiles1", "smiles2"), "co-crystal", []),
]


@pytest.mark.parametrize("case", PUBLIC_TABLES, ids=lambda case: case[0])
def test_a_public_table_is_refused_with_the_flags_that_then_work(public_data, capsys, case):
    name, space, steps, rows, column_names, target, extras = case
    arguments = ["prepare", "--space", space, "--data", str(Path(os.environ["GRAPHTUNE_DATA"], f"{name}.csv.gz"))]
    for step in map(shlex.split, steps):
        assert main(arguments) == 2
        error = capsys.readouterr().err
        assert all(word in error for word in step)
        arguments += step
    metadata = graphtune.prepare(
        **{key: value for key, value in vars(build_parser().parse_args(arguments)).items() if key != "command"}
    )
    assert (tuple(metadata.spec["headings"]), metadata.spec["target"], metadata.spec["extras"]) == (
        column_names,
        target,
        extras,
    )
    assert sum(metadata.counts.values()) + sum(metadata.left_out.values()) == rows
