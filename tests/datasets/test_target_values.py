"""Transformed targets, bounds and compound names, as they are read from synthetic tables."""

import math

import numpy as np
import pytest

import graphtune
from graphtune import InputError
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.prepare import prepare_shards
from tests.datasets.test_table_faults import NUMBERS, PAIRS, READERS, get_expected_values, prepare_table, write_table
from tests.samples import HEADER, ROWS, make_pairs, make_shards, read_csv, write_csv

CONCENTRATIONS = [0.002, 0.3, 7, 300, 45_000.5]


@READERS
def test_log10_transforms_values_and_limits_and_audits_what_is_not_positive(tmp_path, single):
    shards = prepare_table(tmp_path, {"IC50": [*[0.01, 10, ">1000"] * 10, 0]}, single, transform="log10")
    pairs = Pairs.from_shards(shards)
    assert pairs.target.tolist() == get_expected_values(pairs, [*[-2, 1, 3] * 10, None])
    assert shards.metadata.description.startswith('regression of log10("IC50")')
    audit_row = shards.tables["audit"].to_pylist()[0]
    assert audit_row["row"] == 32
    assert 'row 32, column "IC50": "0" is not positive' in audit_row["reason"]


@pytest.mark.parametrize(
    ("cells", "message"), [(["yes", "no"], "needs a numeric target"), (NUMBERS, "more than a tenth.*not positive")]
)
def test_log10_is_refused_for_classes_and_for_a_signed_target(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        prepare_table(tmp_path, {"y": cells}, transform="log10")


@pytest.mark.parametrize("examples", ["links", "triples", "classes"])
def test_log10_is_refused_for_other_families(tmp_path, examples):
    with pytest.raises(InputError, match="--transform does not apply"):
        prepare_shards(DatasetConfig(data=tmp_path / "t.csv", examples=examples, transform="log10"))


@pytest.mark.parametrize(
    ("cells", "transform", "is_expected"),
    [
        (CONCENTRATIONS, None, True),
        (CONCENTRATIONS, "log10", False),
        ([-1, *CONCENTRATIONS], None, False),
        ([0, *CONCENTRATIONS], None, False),
        ([0.02, 0.5, 0.99], None, False),
    ],
)
def test_the_plan_suggests_log10_for_a_wide_positive_range(tmp_path, cells, transform, is_expected):
    notes = prepare_table(tmp_path, {"y": cells}, transform=transform).metadata.notes
    assert any("--transform log10" in note for note in notes) == is_expected


@pytest.mark.parametrize(
    ("cells", "limits", "censoring"),
    [
        (["1.5", ">= -2", "<1e-3", "≤4", "7"], [1.5, -2, 0.001, 4, 7], [0, 1, -1, -1, 0]),
        (["2", "<0,5", "7"], [2, 0.5, 7], [0, -1, 0]),
        (["2 uM", ">10 uM", "7 uM", "<1"], [2, 10, 7, 1], [0, 1, 0, -1]),
    ],
)
def test_spellings_of_bounds(tmp_path, cells, limits, censoring):
    pairs = Pairs.from_shards(prepare_table(tmp_path, {"y": cells}))
    assert len(pairs) == len(PAIRS)
    assert pairs.target.tolist() == get_expected_values(pairs, limits)
    assert pairs.censoring.tolist() == get_expected_values(pairs, censoring)


@pytest.mark.parametrize("cell", [">10 mM", ">10,000", ">", ">high"])
def test_an_unreadable_bound_is_audited(tmp_path, cell):
    shards = prepare_table(tmp_path, {"y": [*["2 uM", "7 uM"] * 10, cell]})
    assert (shards.metadata.left_out, shards.metadata.metric) == ({"unreadable y": 3}, "rmse")
    assert Pairs.from_shards(shards).censoring is None


def test_a_target_of_bounds_alone_is_refused(tmp_path):
    with pytest.raises(InputError, match="fewer than 2 distinct exact values"):
        prepare_table(tmp_path, {"y": [">10", "<2"]})


def test_the_direction_of_a_bound_is_part_of_the_fingerprint(tmp_path):
    shards = [prepare_table(tmp_path, {"y": [2, 7, cell]}) for cell in ("5", ">5", "<5")]
    assert len({one.metadata.fingerprint for one in shards}) == 3


def test_a_bound_does_not_conflict_with_a_value(tmp_path):
    path = write_table(tmp_path, {"y": [12, ">10", 15, ">10"], "assay": ["p", "q"]}, repeat_count=2)
    assert len(make_shards(path, target="y").tables["audit"]) == 0


@pytest.mark.parametrize("targets", [("a",), ("a", "b")])
def test_an_export_has_the_tables_own_values_and_reads_back(tmp_path, targets):
    path = write_table(tmp_path, {"a": [300, ">7", 0.03], "b": ["<2", 5, "", 9]})
    graphtune.prepare("solvation", data=path, target=targets, transform="log10", out=tmp_path / "out.csv", quiet=True)
    names = targets if len(targets) > 1 else ("target",)
    assert {float(row[names[0]]) for row in read_csv(tmp_path / "out.csv")} == {300, 7, 0.03}
    actual = make_pairs(tmp_path / "out.csv", target=names, transform="log10", split_column="split")
    expected = make_pairs(path, target=targets, transform="log10")
    np.testing.assert_array_equal(actual.target, expected.target)
    np.testing.assert_array_equal(actual.censoring, expected.censoring)
    assert math.log10(7) in actual.target[actual.is_bound]


@pytest.mark.parametrize("name_columns", [("solute name", "solvent_name"), ("Name", "SolventName"), ("drug1", "drug2")])
def test_compound_names_follow_their_molecules_and_change_no_fingerprint(tmp_path, name_columns):
    def get_name(smiles):
        return f"<b>{smiles[::-1]}-ol"

    rows = [[get_name(solvent), solute, solvent, y, get_name(solute)] for solute, solvent, y in ROWS]
    rows[-1][-1] = "a synonym"
    named = make_shards(write_csv(tmp_path / "named.csv", rows, [name_columns[1], *HEADER, name_columns[0]]))
    assert named.metadata.fingerprint == make_shards(write_csv(tmp_path / "plain.csv")).metadata.fingerprint
    pairs = Pairs.from_shards(named)
    actual = dict(zip(pairs.names, pairs.compound_names, strict=True))
    assert (actual["CCO"], actual["CS(C)=O"], actual["O=[N+]([O-])c1ccccc1"][:3]) == (
        "<b>OCC-ol",
        "<b>O=)C(SC-ol",
        "<b>",
    )


@pytest.mark.parametrize(("column_name", "options"), [("author name", {}), ("name", {"ignore": ("name",)})])
def test_other_text_columns_are_no_names(tmp_path, column_name, options):
    rows = [[*row, f"x{row[0]}"] for row in ROWS]
    assert make_pairs(write_csv(tmp_path / "t.csv", rows, [*HEADER, column_name]), **options).compound_names is None
