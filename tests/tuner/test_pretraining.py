"""Which learners of a search start from pre-trained weights."""

import json

import numpy as np
import pytest

import graphtune
from graphtune.errors import InputError
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs
from graphtune.tuner.search.pretraining import resolve_pretrained_space
from tests.samples import write_csv
from tests.tuner.in_process import search_in_process

ALL_LEARNERS = {"cgib", "descriptors", "fingerprint", "boosting"}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("table") / "table.csv")


def resolve_inputs(table, space="solvation", **options):
    return SearchInputs.from_options(SearchOptions(space, data=table, out=table.with_name("run"), **options))


def get_pretrained_learners(inputs):
    manifest = inputs.resolve_manifest()
    settings = {manifest.family: manifest.settings} | {name: one.settings for name, one in manifest.learners.items()}
    return {name for name in settings if settings[name].get("pretrained")}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ALL_LEARNERS),
        ({"preset": "best"}, ALL_LEARNERS),
        ({"learners": "fingerprint"}, {"fingerprint"}),
        ({"set": {"dim": 40, "lr": 1e-3}}, ALL_LEARNERS),
        ({"no_pretrained": True}, set()),
        ({"preset": "paper"}, set()),
        ({"preset": "paper", "learners": "descriptors"}, set()),
        ({"space": "chromophore"}, set()),
        ({"space": "ddi", "task": "regression"}, set()),
    ],
)
def test_the_flags_select_the_pretrained_learners(table, options, expected):
    inputs = resolve_inputs(table, **options)
    assert (get_pretrained_learners(inputs), inputs.notes) == (expected, [])


@pytest.mark.parametrize(
    ("settings", "learner"),
    [
        ({"dim": 16}, "cgib"),
        ({"dim": "20:40"}, "cgib"),
        ({"variant": ["cgib", "concat"]}, "cgib"),
        ({"descriptors.width": 64}, "descriptors"),
    ],
)
def test_a_learner_with_another_architecture_trains_as_without_pretraining(table, settings, learner):
    inputs = resolve_inputs(table, set=settings)
    assert get_pretrained_learners(inputs) == ALL_LEARNERS - {learner}
    assert [note.split()[0] for note in inputs.notes] == [learner]
    actual, expected = (
        inputs.resolve_manifest(),
        resolve_inputs(table, set=settings, no_pretrained=True).resolve_manifest(),
    )
    if learner == "cgib":
        assert (actual.settings, actual.axes) == (expected.settings, expected.axes)
    else:
        assert actual.learners[learner] == expected.learners[learner]


def test_a_users_space_overrides_the_inherited_section(table):
    (path := table.with_name("wide.yaml")).write_text("extends: solvation\npresets: {best: {grid: {dim: [48, 96]}}}")
    inputs = resolve_inputs(table, path, preset="best")
    assert inputs.resolve_manifest().axes["dim"] == [48, 96]
    assert get_pretrained_learners(inputs) == ALL_LEARNERS - {"cgib"}


@pytest.mark.parametrize("learners", [(), ("boosting",)])
def test_the_pretraining_dataset_is_not_tested_with_its_own_weights(table, learners):
    metadata = resolve_inputs(table).shards.metadata.model_copy(update={"name": "combisolv-qm"})
    space, _ = resolve_pretrained_space(SearchOptions("solvation", learners=learners), "quick", metadata, {})
    assert not any("pretrained" in preset.settings for preset in (*space.presets.values(), *space.learners.values()))


def test_a_run_records_the_weights_and_their_molecules_and_resuming_keeps_them(table, tmp_path):
    options = {"space": "solvation", "data": table, "out": tmp_path / "run", "epochs": 1, "learners": "descriptors"}
    run, _ = search_in_process(**options)
    assert run.summary["pretrained"] == "solvation-1"
    members = json.loads((tmp_path / "run/model/model.json").read_text())["members"]
    assert {member["settings"]["pretrained"] for member in members} == {"solvation-1"}
    model = graphtune.load(run)
    rows = [("CCCCCCO", "O"), ("CCCCCC(F)C(Br)C(N)C#N", "O")]  # two new solutes; pre-training had the first
    margins = []
    for factor in (1, 2):
        for calibration in model.metadata.calibrations:
            calibration.unseen_factor = factor
        columns = model.predict_details(rows)
        margins.append(np.subtract(columns["upper"], columns["prediction"]))
    assert margins[1] / margins[0] == pytest.approx([1, 2])
    with pytest.raises(InputError, match="--out"):
        graphtune.search(**options, no_pretrained=True)
