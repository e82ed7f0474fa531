"""Synthetic tables that are easy to misread give the right values, or a refusal whose advised flags work."""

import itertools
import re
import shlex

import numpy as np
import pytest
import xlsxwriter

from graphtune import InputError
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.io import values
from graphtune.datasets.io.bounds import Bound, parse_bound
from graphtune.datasets.io.tables import read_table
from graphtune.datasets.io.true_values import read_target_column
from graphtune.datasets.pairs.data import UNKNOWN_CATEGORY, Pairs
from graphtune.datasets.pairs.prediction_columns import open_prediction_table, require_no_unused_shares
from graphtune.datasets.pairs.prediction_input import PredictionInputParser, ValueSource
from graphtune.tuner.cli.commands import main
from tests.samples import make_pairs, make_shards, read_csv, write_csv

MOLECULES = ["C" * length + end for length in range(2, 16) for end in "ONS"]
PAIRS = list(itertools.combinations(MOLECULES[:13], 2))[:66]
DDI = {"roles": ("first", "second"), "ordered": False, "default_task": "binary"}
COSOLVENT = {"first": "solute", "component": (("cosolvent", "cosolvent %"), ("solvent", None))}
NUMBERS = [round(float(value), 2) for value in np.random.default_rng(0).normal(size=199)]
READERS = pytest.mark.parametrize("single", [False, True], ids=["pairs", "single molecules"])


def write_table(directory, columns, molecule_names=("smiles_1", "smiles_2"), repeat_count=1):
    """Each list in `columns` is cycled down the rows. One molecule name gives a table of single molecules."""
    molecules = PAIRS if len(molecule_names) == 2 else [(smiles,) for smiles in MOLECULES]
    repeated = [row for row in molecules for _ in range(repeat_count)]
    rows = [[*row, *(cells[i % len(cells)] for cells in columns.values())] for i, row in enumerate(repeated)]
    return write_csv(directory / "table.csv", rows, [*molecule_names, *columns])


def prepare_table(directory, columns, single=False, **options):
    path = write_table(directory, columns, ["smiles"] if single else ["smiles_1", "smiles_2"])
    return make_shards(path, **options, **({"examples": "graphs"} if single else {}))


def get_expected_values(pairs, cycle):
    return [cycle[(row - 2) % len(cycle)] for row in pairs.row]


@READERS
@pytest.mark.parametrize(
    ("column_name", "cells", "target"),
    [("forms", ["+", "-"], ()), ("forms", ["x", ""], "forms"), ("forms_yes_no", [1, 0], ()), ("y", [1, -1], ())],
)
def test_label_spellings_keep_their_negatives(tmp_path, single, column_name, cells, target):
    pairs = Pairs.from_shards(prepare_table(tmp_path, {column_name: cells}, single, **DDI, target=target))
    assert len(pairs) == len(MOLECULES if single else PAIRS)
    assert pairs.target.tolist() == get_expected_values(pairs, [1, 0])


def test_minus_among_grades_is_a_class(tmp_path):
    assert prepare_table(tmp_path, {"y": ["-", "+", "++"]}).metadata.spec["classes"] == ["+", "++", "(-)"]


@READERS
@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": [-1, 0, 1]}, {"task": "binary"}, "three values"),
        ({"y": ["yes", ""]}, {}, "more than a tenth"),
        ({"y": NUMBERS, "units": ["g/L", "mg/L"]}, {}, '"units" holds several units'),
        ({"y": [-9999, *NUMBERS[:20]]}, {}, "-9999 .* blank"),
        ({"y": ["1 g/L", "2 mg/L"]}, {}, "more than a tenth"),
    ],
)
def test_ambiguous_targets_are_refused(tmp_path, single, columns, options, message):
    with pytest.raises(InputError, match=message):
        prepare_table(tmp_path, columns, single, **options)


def test_a_unit_column_applies_to_the_column_that_it_names(tmp_path):
    columns = {"y": NUMBERS, "units": ["mg/l", "mg/L"], "T": [25, 300], "T_unit": ["°C", "K"]}
    assert len(Pairs.from_shards(prepare_table(tmp_path, columns))) == len(PAIRS)
    with pytest.raises(InputError, match=r'"T_unit".*Convert "T"'):
        prepare_table(tmp_path, columns, extra=("T",))


@pytest.mark.parametrize(("cells", "maximum"), [([999, 400, 800], 999), (["9.999000e+03", 1.5, 2], 9999)])
def test_a_plausible_or_explicit_value_is_no_sentinel(tmp_path, cells, maximum):
    assert Pairs.from_shards(prepare_table(tmp_path, {"y": cells})).target.max() == maximum


@READERS
def test_a_relation_column_equals_bounds_in_the_cells(tmp_path, single):
    columns = {"relation": [*["="] * 20, "'>'"], "logS": NUMBERS[:21]}
    actual = prepare_table(tmp_path, columns, single)
    expected = prepare_table(tmp_path, {"logS": [*NUMBERS[:20], f">{NUMBERS[20]}"]}, single)
    assert actual.metadata.fingerprint == expected.metadata.fingerprint
    pairs = Pairs.from_shards(actual)
    assert pairs.target.tolist() == get_expected_values(pairs, NUMBERS[:21])
    assert pairs.censoring.tolist() == get_expected_values(pairs, [*[0] * 20, 1])
    assert [parse_bound(text) for text in (">= 1", "\u22642", "3")] == [Bound(True, "1"), Bound(False, "2"), None]


@READERS
def test_blank_targets_are_counted_and_a_shared_unit_is_read(tmp_path, single):
    shards = prepare_table(tmp_path, {"yield": ["42%", "", "7.5 %"]}, single)
    pairs = Pairs.from_shards(shards)
    assert pairs.target.tolist() == get_expected_values(pairs, [42, None, 7.5])
    assert (shards.metadata.left_out, pairs.spec.units) == ({"no yield": 14 if single else 22}, {"yield": "%"})


def test_scoring_reads_bounds_and_units_as_training_does(tmp_path):
    path = write_table(tmp_path, {"y": ["42%", 7, "3 g", "9%"], "relation": ["=", "", "=", "<"]})
    actual = read_target_column(read_table(path, lambda text: text in MOLECULES), 2, "regression", (), "%", None)
    np.testing.assert_equal(actual.values[:4], [42, 7, np.nan, 9])
    assert actual.censoring[:4].tolist() == [0, 0, 0, -1]


@pytest.mark.parametrize(
    ("cells", "unseen"),
    [
        (["Na", "Nd", "K"], "Li"),
        (["c1ccccc1", "C1CCCCC1", "c1ccncc1"], "C1CCNCC1"),
        (["1-butanol", "1,4-dioxane", ""], "x"),
    ],
)
def test_categories_stay_distinct_in_training_and_prediction(tmp_path, cells, unseen):
    pairs = Pairs.from_shards(prepare_table(tmp_path, {"y": NUMBERS, "additive": cells}, extra=("additive",)))
    assert len(pairs) == len(PAIRS)
    assert pairs.decode_conditions()["additive"] == get_expected_values(pairs, cells)
    reader, names = PredictionInputParser(pairs.spec, [], [ValueSource("additive")]), pairs.spec.categories["additive"]
    assert [names[reader.parse_condition(0, cell)] for cell in cells] == cells
    assert reader.parse_condition(0, unseen) == UNKNOWN_CATEGORY


def test_a_condition_may_be_blank_or_have_a_unit(tmp_path):
    columns = {"y": NUMBERS, "T": ["25 °C", "", "-5,5°C"], "P": [1, 2]}
    pairs = Pairs.from_shards(prepare_table(tmp_path, columns, extra=("T", "P")))
    assert pairs.to_columns()["T"] == get_expected_values(pairs, [25, None, -5.5])
    assert pairs.conditions[:, 2].tolist() == get_expected_values(pairs, [0, 1, 0])
    cells = [("30 °C", "1"), ("30", "1"), ("", "1"), ("303 K", "1"), ("30", "")]
    inputs = PredictionInputParser(pairs.spec, [], [ValueSource("T"), ValueSource("P")]).parse_rows(
        [("C", "O", *row) for row in cells]
    )
    np.testing.assert_equal(inputs.extra[:3, 0], [30, 30, np.nan])
    assert inputs.errors == ["", "", "", 'T: "303 K" has the unit "K", expected "°C"', "P: no value"]


@pytest.mark.parametrize(("number_format", "stored_values"), [("0%", [0.9, 0.005]), ('0.0"%"', [90, 0.5])])
def test_excel_percentages_are_read_as_displayed(tmp_path, number_format, stored_values):
    with xlsxwriter.Workbook(tmp_path / "table.xlsx") as workbook:
        sheet, cell_format = workbook.add_worksheet(), workbook.add_format({"num_format": number_format})
        sheet.write_row(1, 1, ["solute", "solvent", "cosolvent", "y", "cosolvent %"])
        for index, solute in enumerate(MOLECULES):
            sheet.write_row(index + 2, 1, [solute, "O", "CO", NUMBERS[index]])
            sheet.write(index + 2, 5, stored_values[index % 2], cell_format)
    pairs = make_pairs(tmp_path / "table.xlsx", **COSOLVENT)
    methanol_fractions = (pairs.mixture.fractions * (pairs.mixture.components == pairs.names.index("CO"))).sum(1)
    assert methanol_fractions.tolist() == get_expected_values(pairs, [0.005, 0.9])


def test_a_model_without_recorded_units_gets_the_stored_value_of_a_percentage():
    assert float(values.convert_to_trained_unit("90%", None, is_workbook=True)) == 0.9


@pytest.mark.parametrize(("trained_cells", "expected"), [([20, 60], [None, 0.3, 0.3]), ([0.2, 0.6], [0.3, None, 0.3])])
def test_the_unit_of_a_share_does_not_depend_on_other_rows(tmp_path, trained_cells, expected):
    component = (("smiles_1", "x1"), ("smiles_2", None))
    spec = Pairs.from_shards(
        prepare_table(tmp_path, {"y": NUMBERS, "x1": trained_cells}, ordered=False, component=component)
    ).spec
    reader, rows = (
        PredictionInputParser(spec, [ValueSource("x1"), None], []),
        [("C", "O", cell) for cell in ("0.3", "30", "30%")],
    )
    for batch in (rows, rows[:1]):
        inputs = reader.parse_rows(batch)
        actual = [None if error else row[0] for error, row in zip(inputs.errors, inputs.fractions, strict=True)]
        assert actual == expected[: len(batch)]


def test_prediction_refuses_shares_unless_training_ignored_them(tmp_path):
    columns = {"y": NUMBERS, "x1": [0.2, 0.7]}
    plain_spec = Pairs.from_shards(prepare_table(tmp_path, {"y": NUMBERS}, ordered=False)).spec
    ignoring_spec = Pairs.from_shards(prepare_table(tmp_path, columns, ordered=False, ignore=("x1",))).spec
    table, layout = open_prediction_table(
        write_table(tmp_path, columns), plain_spec, MoleculeFeaturiser(), (None, None), None
    )
    require_no_unused_shares(table, ignoring_spec, layout, MoleculeFeaturiser())
    with pytest.raises(InputError, match='shares in "x1"'):
        require_no_unused_shares(table, plain_spec, layout, MoleculeFeaturiser())


RESULTS = {
    "pce_max": NUMBERS,
    "pce_mean": [value - 0.1 for value in NUMBERS],
    "voc": NUMBERS[::-1],
    "j, sc": NUMBERS[7:],
}
# Name: columns, rows per pair, flags, text that the refusal must have.
REFUSALS = {
    "check marks": ({"interacts": ["x", "", ""]}, 1, "--space ddi", '"interacts"'),
    "three labels": ({"label": [-1, 0, 1]}, 1, "--space ddi --task binary", "--task multiclass"),
    "targets per molecule": (
        {"r1": NUMBERS, "r2": NUMBERS[3:]},
        1,
        "--space mixture --target r1 --target r2",
        "--keep-order",
    ),
    "one target per molecule": ({"gamma_1": NUMBERS}, 1, "--space ddi", "--keep-order"),
    "units": ({"y": NUMBERS, "units": ["g/L", "mg/L"]}, 1, "--space solvation", '"units"'),
    "ratios": (
        {"ratio_1": [0.25, 0.6], "ratio_2": [0.75, 0.4], "cmc": NUMBERS},
        2,
        "--space mixture --target cmc",
        "--component smiles_1 ratio_1 --component smiles_2 ratio_2",
    ),
    "dose": ({"dose": [1, 5], "y": NUMBERS}, 2, "--space ddi", "--extra dose --keep-order"),
    "other results": (RESULTS, 2, "--space solvation --target pce_max", "--ignore"),
    "same molecule": (None, 1, "--space solvation", "--space esan"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_every_advised_flag_works(tmp_path, capsys, name):
    columns, repeat_count, flags, expected_text = REFUSALS[name]
    if columns is None:
        rows = [[smiles, smiles, value] for smiles, value in zip(MOLECULES, NUMBERS, strict=False)]
        path = write_csv(tmp_path / "table.csv", rows, ["Smiles", "smiles", "N"])
    else:
        path = write_table(tmp_path, columns, repeat_count=repeat_count)
    arguments = ["prepare", "--data", str(path), *shlex.split(flags)]
    assert main(arguments) == 2
    message = capsys.readouterr().err
    assert expected_text in message
    assert "pce_mean" not in message
    alternatives = re.findall(r"[Gg]ive (--.*?)(?:\. |$)", message, re.MULTILINE)
    alternatives += [f"--target {column_name}" for column_name in re.findall(r'Candidates: (".*?")', message)]
    assert alternatives
    for index, alternative in enumerate(alternatives):
        export_path = tmp_path / f"export-{index}.csv"
        assert main([*arguments, *shlex.split(alternative), "--export", str(export_path)]) == 0, alternative
        assert read_csv(export_path)
