"""Tables with mixtures, categories, several targets and weights."""

import itertools
import random
import re
import shlex

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphtune
from graphtune import InputError
from graphtune.datasets.pairs.data import Pairs
from graphtune.tuner.cli.arguments import build_parser
from graphtune.tuner.cli.commands import main
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs
from tests.samples import (
    HEADER,
    LIQUIDS,
    MIXTURE_HEADER,
    ROWS,
    SOLUTES,
    make_mixture_rows,
    make_pairs,
    make_shards,
    read_csv,
    write_csv,
)

BOTH = (("smiles_1", "x1"), ("smiles_2", "x2"))
WHOLE = {"ordered": False, "component": BOTH, "extra": ("T",)}
SOLUTION = ["solute", "solvent", "cosolvent", "cosolvent_fraction", "value"]
SOLUTIONS = [
    [solute, *pair, x, len(solute) + x]
    for solute in SOLUTES[9:]
    for pair in itertools.combinations(LIQUIDS[:3], 2)
    for x in (0.2, 0.6)
]
IN_SOLVENT = {"component": (("solvent", None), ("cosolvent", "cosolvent_fraction"))}


@pytest.fixture
def make_table(tmp_path):
    return lambda header, rows, name="t.csv": write_csv(tmp_path / name, rows, header)


def get_compositions(pairs):
    rows = zip(pairs.row.tolist(), pairs.mixture.components, pairs.mixture.fractions, strict=True)
    return {row: {pairs.names[i]: x for i, x in zip(ids, fractions, strict=True) if x} for row, ids, fractions in rows}


def get_systems(pairs):
    return {frozenset(pairs.names[i] for i in row) for row in pairs.members}


def test_each_share_stays_with_its_molecule_and_pure_rows_are_kept(make_table):
    rows = make_mixture_rows()
    expected = {n: {a: x, b: y} if b else {a: 1} for n, (a, b, x, y, *_) in enumerate(rows, 2)}
    assert get_compositions(make_pairs(make_table(MIXTURE_HEADER, rows), **WHOLE)) == expected


@settings(max_examples=6)
@given(seed=st.integers(0, 2**31), split=st.sampled_from([None, "cold"]))
def test_the_order_of_rows_and_components_and_the_unit_change_nothing(tmp_path_factory, seed, split):
    directory, rng, rows = tmp_path_factory.mktemp("order"), random.Random(seed), make_mixture_rows()
    mixed = [[b, a, y, x, *rest] if rng.random() < 0.5 else [a, b, x, y, *rest] for a, b, x, y, *rest in rows]
    mixed = [[a, b, x and 100 * x, y and 100 * y, *rest] for a, b, x, y, *rest in rng.sample(mixed, len(mixed))]
    remainder = WHOLE | {"component": (BOTH[1], ("smiles_1", None)), "ignore": ("x1",)}
    expected = make_shards(
        write_csv(directory / "a.csv", rows, MIXTURE_HEADER), **WHOLE, split=split
    ).metadata.fingerprint
    for options in (WHOLE, remainder):
        assert (
            make_shards(
                write_csv(directory / "b.csv", mixed, MIXTURE_HEADER), **options, split=split
            ).metadata.fingerprint
            == expected
        )


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (["O", "CO", 0.5, 0.7], '"x1" and "x2": the shares add up to 1.2'),
        (["O", "CO", 50, 50], "add up to 100, not 1"),
        (["O", "CO", -0.5, 1.5], '"x1": "-0.5" is negative'),
        (["O", "CO", "", 0.5], '"x1": no value'),
        (["O", "", 0.5, 0.5], '"smiles_2": no molecule'),
        (["O", "oops", 0.5, 0.5], '"smiles_2": "oops" is not a'),
    ],
)
def test_a_bad_mixture_is_left_out_with_its_row_and_column(make_table, cells, reason):
    shards = make_shards(
        make_table(MIXTURE_HEADER, [[*cells, 300, 1], ["O", "unread", "100%", 0, 300, 1], *make_mixture_rows()]),
        **WHOLE,
    )
    (entry,) = shards.tables["audit"].to_pylist()
    assert entry["row"] == 2
    assert reason in entry["reason"]


@pytest.mark.parametrize("split", ["random", "cold", "cold-both"])
def test_a_system_stays_in_one_split_and_a_cold_one_has_unseen_molecules(make_table, split):
    drugs = ["C" * length + end for length in range(1, 9) for end in "ONS"]
    rows = [[*three, 0.2, x, x] for three in itertools.combinations(drugs, 3) for x in (0.1, 0.3)]
    component = (("a", "xa"), ("b", "xb"), ("c", None))
    pairs = make_pairs(
        make_table(["a", "b", "c", "xa", "xb", "y"], rows), ordered=False, component=component, split=split
    )
    train, val, test = (get_systems(pairs.select_split(name)) for name in ("train", "val", "test"))
    assert len(train | val | test) == len(train) + len(val) + len(test)
    unseen = {len(system - set().union(*train)) for system in test}
    assert {"random": unseen == {0}, "cold": 0 not in unseen, "cold-both": unseen == {3}}[split]


def test_a_test_row_of_a_training_system_is_left_out_and_counted(make_table):
    rows = [[*row, "Test" if row[0] == "CCO" else "Train"] for row in make_mixture_rows()]
    shards = make_shards(
        make_table([*MIXTURE_HEADER, "set"], [*rows, ["CO", "O", 0.5, 0.5, 300, 1, "Test"]]),
        **WHOLE,
        split_column="set",
    )
    assert shards.metadata.left_out == {"its system is also in an earlier split": 1}
    assert shards.metadata.counts["test"] == sum(row[-1] == "Test" for row in rows)


@pytest.mark.parametrize("exported", [False, True])
def test_exclusion_leaves_out_a_system_at_every_composition(make_table, tmp_path, exported):
    other = make_table(SOLUTION, [[s, b, a, x / 2, y] for s, a, b, x, y in SOLUTIONS[:66]], "other.csv")
    if exported:
        graphtune.prepare("solvation", data=other, **IN_SOLVENT, out=(other := tmp_path / "export.csv"))
    kept = make_pairs(make_table(SOLUTION, SOLUTIONS), **IN_SOLVENT, exclude=other)
    assert sorted(kept.row) == list(range(68, len(SOLUTIONS) + 2))


@pytest.mark.parametrize(
    ("space", "header", "rows", "components"),
    [
        ("ddi", MIXTURE_HEADER, make_mixture_rows(), [["smiles_1", "x1"], ["smiles_2", "x2"]]),
        ("solvation", SOLUTION, SOLUTIONS, [["solvent", None], ["cosolvent", "cosolvent_fraction"]]),
        (
            "solvation",
            ["solute", "solvent", "cosolvent", "value"],
            [[a, b, c, y + len(c)] for a, b, y in ROWS for c in ("CCO", "CC#N")],
            [["solvent", None], ["cosolvent", None]],
        ),
    ],
)
def test_unflagged_mixtures_are_refused_with_the_flags_that_work(make_table, capsys, space, header, rows, components):
    arguments = ["prepare", "--space", space, "--data", str(make_table(header, rows))]
    assert main(arguments) == 2
    arguments += shlex.split(re.search(r"For mixtures.*? give ([^;\n]*)", capsys.readouterr().err)[1])
    options = vars(build_parser().parse_args(arguments))
    del options["command"]
    metadata = graphtune.prepare(**options)
    assert (metadata.spec["components"], metadata.spec["target"], metadata.left_out) == (components, "value", {})


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ("mixture", {"component": ["smiles_1"]}, "2 to 8"),
        ("mixture", {"component": [BOTH[0], "smiles_2", "T"]}, "only one"),
        ("mixture", {"component": [BOTH[0], "smiles_2"], "extra": "x2"}, "one component"),
        ("mixture", {"component": [BOTH[0], ("smiles_2", "x1")]}, "used twice"),
        ("mixture", {"data": None}, "--data"),
        ("solvation", {"component": BOTH}, "--space mixture"),
        ("mixture", {"component": BOTH, "extra": "T", "metric": "auroc"}, "rmse, mae"),
        ("rest", {"metric": "mae"}, "--metric does not apply"),
    ],
)
def test_a_wrong_flag_is_named(make_table, space, options, message):
    with pytest.raises(InputError, match=message):
        graphtune.prepare(space, **{"data": make_table(MIXTURE_HEADER, make_mixture_rows()), **options})


def test_the_options_survive_the_command_line():
    options = SearchOptions("mixture", data="t.csv", component=[("a", "x a"), "b"], weight="w", metric="mae")
    parsed = vars(build_parser().parse_args(["search", *options.to_arguments()]))
    del parsed["command"]
    assert SearchOptions(**parsed) == options


def test_another_models_predictions_are_never_the_target_unasked(make_table):
    path = make_table(["solute", "solvent", "Predict logS"], ROWS)
    with pytest.raises(InputError, match="--target"):
        make_shards(path)
    assert make_pairs(path, target="Predict logS").spec.target == "Predict logS"


def test_case_and_padding_make_no_other_category(make_table):
    rows = [[a, b, cell, y] for a, b, y in ROWS for cell in ("HeLa", " hela ", "786-0")]
    pairs = make_pairs(make_table(["a", "b", "cell line", "y"], rows), ordered=False, extra=("cell line",))
    assert pairs.spec.categories == {"cell line": ("HeLa", "786-0")}
    assert pairs.conditions.sum(0).tolist() == [2 * len(ROWS), len(ROWS)]


def test_several_targets_may_have_blanks_which_conflict_with_nothing(make_table):
    rows = [row for a, b, y in ROWS for row in ([a, b, y, ""], [a, b, "NaN", 2 * y])] + [["C", "O", "", ""]]
    shards = make_shards(make_table([*HEADER, "dH"], rows), target=("energy", "dH"))
    assert (shards.metadata.metric, len(shards.tables["audit"])) == ("standardised_rmse", 1)
    assert np.nansum(Pairs.from_shards(shards).target, 0) == pytest.approx(
        np.array([1, 2]) * sum(row[2] for row in ROWS)
    )


@pytest.mark.parametrize("in_one_cell", [False, True])
def test_each_listed_label_becomes_a_target(make_table, tmp_path, in_one_cell):
    effects = {"O": ["rash", "fever"], "CO": ["Rash"], "CCCCCC": ["fever", "cough"]}
    rows = [[a, b, label] for a in SOLUTES for b, labels in effects.items() for label in labels] + [["C", "O", "rare"]]
    if in_one_cell:
        rows = [[a, b, "; ".join(labels)] for a in SOLUTES for b, labels in effects.items()]
    graphtune.prepare("ddi-types", data=make_table(["first", "second", "label"], rows), out=tmp_path / "out.csv")
    exported = read_csv(tmp_path / "out.csv")
    assert len(exported) == len(SOLUTES) * len(effects)
    for row in exported:
        assert {name.lower() for name, cell in row.items() if cell == "1"} == set(
            map(str.lower, effects[row["second"]])
        )


def test_weights_have_a_mean_of_one_and_zero_leaves_a_row_out(make_table):
    shards = make_shards(
        make_table([*HEADER, "w"], [[*row, (0, 2, 6)[i % 3]] for i, row in enumerate(ROWS)]), weight="w"
    )
    pairs = Pairs.from_shards(shards)
    assert dict(zip((pairs.row - 2) % 3, pairs.weight, strict=True)) == {1: 0.5, 2: 1.5}
    assert shards.metadata.left_out == {"its weight is zero": len(ROWS) // 3}


@pytest.mark.parametrize(
    ("label", "name", "metric"),
    [
        (lambda i: i / 7, "R\u00b2", "r2"),
        (lambda i: i % 2, "PR-AUC", "average_precision"),
        (lambda i: i % 2, None, "auroc"),
        (lambda i: int(i % 12 == 0), None, "average_precision"),
        (lambda i: ("low", "mid", "high")[i % 3], "F1", "macro_f1"),
    ],
)
def test_the_metric_follows_the_flag_or_the_balance(make_table, label, name, metric):
    rows = [[a, b, label(i)] for i, (a, b) in enumerate(itertools.combinations(SOLUTES, 2))]
    assert make_shards(make_table(HEADER, rows), metric=name).metadata.metric == metric


def test_another_metric_is_another_search(make_table, tmp_path):
    def create_inputs(metric):
        return SearchInputs.from_options(
            SearchOptions("solvation", data=make_table(HEADER, ROWS), out=tmp_path / "run", metric=metric)
        )

    first = create_inputs("mae")
    first.run.path.mkdir()
    first.run.write_document("run", first.resolve_manifest().model_dump(mode="json"))
    assert create_inputs("MAE").shards.metadata.metric == "mae"
    for metric in (None, "r2"):
        with pytest.raises(InputError, match="metric"):
            create_inputs(metric)
