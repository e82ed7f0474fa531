"""The contract that every family must satisfy."""

import json
import math
import shutil
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import graphtune
from graphtune.models.evaluation.metrics import get_metric_direction
from graphtune.models.family import EnsembleMember, get_family
from graphtune.models.pairs.family import PairFamily
from graphtune.registry import FAMILIES
from graphtune.tuner.cli.commands import main
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs
from tests.samples import (
    EXAMPLES_DIRECTORY,
    HEADER,
    ROWS,
    TRIPLE_HEADER,
    TYPED_PAIR_HEADER,
    make_kinship_triples,
    make_occupation_triples,
    make_typed_pairs,
    read_csv,
    write_csv,
)


@dataclass(frozen=True)
class Case:
    space: str
    header: list
    rows: list
    settings: dict
    queries: list  # rows for `predict`, of which the last is bad
    known: list | None = None
    flag: str = "graphs"  # which gives `predict` the known rows
    columns: list | None = None  # of the queries, if not the header's first


SETTINGS = {"batch_size": 8, "lr": 0.01, "epochs": 6}
CHAINS = [["C" * n + end, n / 4 + (end == "O")] for n in range(1, 16) for end in ("O", "N", "F", "S")]
PAIRS = [["CCO", "O"], ["CCN", "CO"], ["CCO", "gas"]]
CASES = {
    "cgib": Case("solvation", HEADER, ROWS, {"dim": 8, "head_dim": 16}, PAIRS),
    "descriptors": Case("solvation", HEADER, ROWS, {"width": 16}, PAIRS),
    "fingerprint": Case("solvation", HEADER, ROWS, {"width": 16}, PAIRS),
    "boosting": Case("solvation", HEADER, ROWS, {"trees": 60, "lr": 0.2, "leaf_rows": 2}, PAIRS),
    "model": Case(EXAMPLES_DIRECTORY / "dmpnn.yaml", HEADER, ROWS, {"width": 16}, PAIRS),
    "esan": Case("esan", ["smiles", "y"], CHAINS, {"dim": 8, "layers": 2}, [["CCO"], ["C1CC1"], ["gas"]]),
    "rest": Case(
        "rest",
        TRIPLE_HEADER,
        make_kinship_triples("old", 20),
        {"dim": 8, "layers": 3},
        [["new0-0", "grandparent", "new0-2"], ["new0-0", "grandparent", "new1-4"], ["new0-0", "uncle", "new0-1"]],
        known=[row for row in make_kinship_triples("new", 2) if row != ["new0-0", "grandparent", "new0-2"]],
    ),
    "prodigy": Case(
        "prodigy",
        TRIPLE_HEADER,
        make_occupation_triples(),
        {"dim": 16, "words": 256, "episodes": 10},
        [["baker 3", "miner 3"], ["sailor 2", "baker 1"], ["baker 0", "uncle"]],
        known=make_occupation_triples()[::8],
        flag="examples",
        columns=["head", "tail"],
    ),
    "adapter": Case(
        "adapter",
        TYPED_PAIR_HEADER,
        make_typed_pairs(),
        {"dim": 16, "layers": 1, "batch_size": 32, "epochs": 2},
        [["CC(C)O", "CCN"], ["CCS", "CC(C)N"], ["CCO", "gas"]],
        known=[["CC(C)O", "CCO", "same"]],
    ),
}


def prepare_case(name, case, directory):
    family, table = get_family(name), write_csv(directory / "t.csv", case.rows, case.header)
    options = {"data": table, "preset": "quick", "out": directory / "run"}
    if isinstance(family, PairFamily):
        options["learners"] = [family.name]
    settings = case.settings if family.name == "boosting" else SETTINGS | case.settings
    inputs = SearchInputs.from_options(SearchOptions(case.space, set=settings, **options))
    parameter_space, shards = inputs.resolve_manifest().parameter_space, inputs.shards
    config = parameter_space.build_config(
        parameter_space.build_initial_params([], inputs.space.presets["quick"].start)[0]
    )
    predict_options = {case.flag: write_csv(directory / "known.csv", case.known, case.header)} if case.known else {}
    return family, config, shards, predict_options


@pytest.fixture(scope="module", params=FAMILIES)
def trained(request, tmp_path_factory):
    directory, case = tmp_path_factory.mktemp("family"), CASES[request.param]
    family, config, shards, predict_options = prepare_case(request.param, case, directory)
    uninterrupted, resumed = (family.create_trainer(config, shards.drop_test_rows(), "cpu", 0) for _ in range(2))
    for _ in range(config.epochs - 1):
        uninterrupted.train_until_validation()
    resumed.restore_checkpoint(uninterrupted.create_checkpoint())
    assert uninterrupted.train_until_validation().val == resumed.train_until_validation().val
    assert uninterrupted.serialize_weights() == resumed.serialize_weights()
    family.save_model(
        [member := EnsembleMember(config, uninterrupted.serialize_weights())], shards, directory / "model"
    )
    return case, family, shards, member, directory, predict_options


def test_the_saved_model_scores_as_the_trained_one_and_beats_the_trivial_baseline(trained):
    _, family, shards, member, directory, _ = trained
    assessment, metric = family.evaluate_model(directory / "model", shards), shards.metadata.metric
    assert assessment.test == pytest.approx(family.score_test_split(member.config, shards, member.weights))
    trivial = next(iter(assessment.baselines.values()))
    assert get_metric_direction(metric) * (assessment.test[metric] - trivial.test[metric]) > 0
    text = {"boosting": {".txt"}, "model": {".py"}}.get(family.name, set())
    assert {path.suffix for path in (directory / "model").iterdir()} == {".json", ".safetensors", *text}


def test_the_command_and_the_api_agree_and_an_invalid_row_gets_an_error(trained):
    case, _, _, _, directory, predict_options = trained
    input_path = write_csv(directory / "queries.csv", case.queries, case.columns or case.header[: len(case.queries[0])])
    flags = ["--trust-code", *(f"--{name}={path}" for name, path in predict_options.items())]
    assert main(["predict", str(directory), str(input_path), "--out", str(directory / "out.csv"), *flags]) == 0
    *good, bad = read_csv(directory / "out.csv")
    examples, model = (
        [row if len(row) > 1 else row[0] for row in case.queries],
        graphtune.load(directory, trust_code=True),
    )
    expected = model.predict(examples[:-1], **predict_options).tolist()
    assert [type(expected[0])(row["prediction"]) for row in good] == pytest.approx(expected, abs=1e-6)
    assert (bad["prediction"], [bool(row["error"]) for row in (*good, bad)]) == ("", [False, False, True])
    with pytest.raises(graphtune.InputError, match=r"gas|uncle"):
        model.predict(examples, **predict_options)


def build_predict_command(trained, path, rows):
    """Write `rows` to `path`, and return a `predict` command for it without `--out`."""
    case, *_, directory, predict_options = trained
    input_path = write_csv(path, rows, case.columns or case.header[: len(case.queries[0])])
    return [
        "predict",
        str(directory),
        str(input_path),
        "--trust-code",
        *(f"--{name}={file}" for name, file in predict_options.items()),
    ]


def test_predict_exits_2_if_no_row_is_scored_and_writes_the_errors(trained, tmp_path, monkeypatch):
    case, *_, directory, _ = trained
    model = graphtune.load(directory, trust_code=True)
    member = model.ensemble.members[0] if hasattr(model, "ensemble") else model.networks[0]
    if hasattr(member, "boosters"):
        monkeypatch.setattr(member.boosters[0], "predict", lambda rows, **_: np.full(len(rows), math.nan))
    else:
        for parameter in member.parameters():
            parameter.data.fill_(math.nan)
    monkeypatch.setattr("graphtune.tuner.api.load", lambda run, trust_code: model)
    assert (
        main([*build_predict_command(trained, tmp_path / "in.csv", case.queries), "--out", str(tmp_path / "out.csv")])
        == 2
    )
    predictions = read_csv(tmp_path / "out.csv")
    assert [row["prediction"] for row in predictions] == ["", "", ""]
    assert ["not a finite number" in row["error"] for row in predictions] == [True, True, False]


def test_predict_overwrites_no_input_and_refuses_the_flags_of_other_families(trained, tmp_path, capsys):
    case, *_, predict_options = trained
    command = build_predict_command(trained, tmp_path / "in.csv", case.queries)
    for path in (tmp_path / "in.csv", *predict_options.values()):
        before = path.read_bytes()
        assert main([*command, "--out", str(path)]) == 2
        assert (path.read_bytes(), "also the input" in capsys.readouterr().err) == (before, True)
    flag = "--first" if case.space == "rest" else "--top"
    assert main([*command, flag, "1", "--out", str(tmp_path / "out.csv")]) == 2
    assert f"{flag} does not apply" in capsys.readouterr().err


def test_a_change_to_any_file_of_a_model_is_a_clear_error(trained, tmp_path):
    original = trained[4] / "model"
    for file in original.iterdir():
        copy, content = shutil.copytree(original, tmp_path / file.stem) / file.name, file.read_bytes()
        if file.suffix == ".json":
            copy.write_text(json.dumps(json.loads(content) | {"temperature": 7}))
        else:
            copy.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(graphtune.InputError, match=f"damaged: {file.name} has changed"):
            graphtune.load(copy.parent)
        if file.suffix != ".json":
            copy.unlink()
            with pytest.raises(graphtune.InputError, match=f"damaged: {file.name} is missing"):
                graphtune.load(copy.parent)


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """An installed package with a family of its own, and an entry point for it."""
    (tmp_path / "plugin_family.py").write_text(
        "from graphtune.models.esan.family import EsanFamily\nclass Plugin(EsanFamily): ...\n"
    )
    (metadata := tmp_path / "plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[graphtune.families]\nplugin = plugin_family:Plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("plugin_family", None)


@pytest.mark.parametrize("trained", ["esan"], indirect=True)
def test_a_family_named_by_import_path_is_imported_only_on_trust(trained, plugin, tmp_path, capsys):
    _, _, shards, member, directory, _ = trained
    for name, subdirectory in (("plugin_family:Plugin", "path"), ("plugin", "installed")):
        get_family(name).save_model([member], shards, tmp_path / subdirectory)
    del sys.modules["plugin_family"]
    input_path = write_csv(tmp_path / "in.csv", [["CCO"]], ["smiles"])
    command = ["predict", str(tmp_path / "path"), str(input_path), "--out", str(tmp_path / "out.csv")]
    assert (main(command), "plugin_family" in sys.modules) == (2, False)
    assert "--trust-code" in capsys.readouterr().err
    assert main([*command, "--trust-code"]) == 0
    assert graphtune.load(tmp_path / "installed").predict(["CCO"]) == graphtune.load(directory).predict(["CCO"])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("plugni", 'Did you mean "plugin"'),
        ("plugin_family:Missing", "cannot be imported"),
        ("json:loads", "must be a subclass"),
    ],
)
def test_a_wrong_family_name_is_a_clear_error(plugin, name, message):
    with pytest.raises(graphtune.InputError, match=message):
        get_family(name)


def test_finding_a_family_imports_no_torch():
    program = (
        "import sys; from graphtune.models.family import *; [*map(get_family, FAMILIES)]; "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_export_and_the_identities_cover_every_example(trained):
    case, family, shards, member, *_ = trained
    used = len(case.rows) - sum(shards.metadata.left_out.values())
    assert {len(column) for column in family.export_columns(shards).values()} == {used}
    assert len(list(family.iterate_identities(shards))) == used
    assert family.estimate_memory_bytes(member.config, shards) > len(member.weights)


@pytest.mark.parametrize("trained", ["rest"], indirect=True)
def test_rest_fills_each_blank_on_a_graph_of_new_entities(trained, capsys):
    case, *_, directory, _ = trained
    blanks = [["?", "grandparent", "new0-2"], ["new0-0", "?", "new0-2"], ["new0-0", "grandparent", "?"]]
    model = graphtune.load(directory)
    predictions = model.predict_details(blanks, graphs=case.known, top=4)
    heads, relations, tails = predictions["answers"]
    assert ("new0-0" in heads, relations[0], "new0-2" in tails) == (True, "grandparent", True)
    probabilities = model.predict([["new0-0", "grandparent", tail] for tail in tails], graphs=case.known).tolist()
    assert probabilities == pytest.approx(
        [predictions["prediction"][2], *sorted(probabilities, reverse=True)[1:]], abs=1e-4
    )
    assert main(["explain", str(directory), "C", "O", "--out", "x.svg"]) == 2
    assert "models of molecules or pairs" in capsys.readouterr().err
