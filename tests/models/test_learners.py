"""The contract of every pair learner, including the two example networks."""

from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import torch
from rdkit import Chem
from torch_geometric.data import Batch, Data

from graphtune.datasets.pairs.data import Pairs
from graphtune.models.pairs.learners import boosting
from graphtune.models.pairs.learners.config import UserConfig
from graphtune.models.pairs.learners.contract import get_config_class, get_learner_class, load_learner
from graphtune.models.pairs.learners.user_network import DataShape, GraphCollator
from tests.samples import EXAMPLES_DIRECTORY, HEADER, ROWS, make_pairs, write_csv

TRAINING_SETTINGS = {"lr": 0.02, "epochs": 3, "validate_every": 3, "batch_size": 32, "optimiser": "muon"}
EXAMPLE_MODELS = {"dmpnn": "dmpnn.py:Dmpnn", "attentive_fp": "attentive_fp.py:Attentive"}
CONFIGS = {
    "cgib": get_config_class("cgib")(dim=4, head="product", head_dim=16, descriptors=True, **TRAINING_SETTINGS),
    "descriptors": get_config_class("descriptors")(width=16, **TRAINING_SETTINGS),
    "fingerprint": get_config_class("fingerprint")(width=16, **TRAINING_SETTINGS),
    "boosting": get_config_class("boosting")(trees=30, lr=0.2, leaf_rows=2, feature_share=1),
    **{
        name: UserConfig(
            model=model, source=(EXAMPLES_DIRECTORY / f"{name}.py").read_text(), width=16, **TRAINING_SETTINGS
        )
        for name, model in EXAMPLE_MODELS.items()
    },
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """With a condition that decides much of the target. Water, methane and salt have no bonds."""
    directory, rows = tmp_path_factory.mktemp("learners"), [[*row, 280 + 37 * i % 100] for i, row in enumerate(ROWS)]

    def make_table(name, target, **options):
        cells = [[a, b, target(y + (t - 330) / 5), t] for a, b, y, t in rows]
        return make_pairs(write_csv(directory / f"{name}.csv", cells, [*HEADER, "T"]), extra=("T",), **options)

    return {
        "rmse": make_table("values", lambda y: round(y + 100, 2)),
        "auroc": make_table("labels", lambda y: int(y > 0), ordered=False),
        "accuracy": make_table("classes", lambda y: "low" if y < -4 else "high" if y > 4 else "mid"),
    }


def train_learner(config, pairs, metric):
    torch.manual_seed(0)
    trainer = get_learner_class(config).create_trainer(config, pairs, metric, "cpu", 0)
    return trainer.train_until_validation(), trainer.serialize_weights()


@pytest.mark.parametrize("metric", ["rmse", "auroc", "accuracy"])
@pytest.mark.parametrize("name", CONFIGS)
def test_a_loaded_learner_gives_what_it_validated_row_by_row(data, name, metric):
    config, pairs = CONFIGS[name], data[metric]
    epoch, weights = train_learner(config, pairs, metric)
    learner, val = load_learner(config, pairs.spec, weights), pairs.select_split("val")
    output = learner.predict_outputs(val)
    assert (epoch.end, output.shape) == ("last epoch", (len(val), 3) if metric == "accuracy" else (len(val),))
    if metric == "rmse":
        assert epoch.val["rmse"] == pytest.approx(np.sqrt(np.mean((output - val.target) ** 2)), rel=1e-5)
        assert epoch.val["rmse"] < 10  # so it is in the target's units
    elif metric == "auroc":
        np.testing.assert_allclose(
            learner.predict_outputs(replace(val, first=val.second, second=val.first)), output, atol=1e-4
        )
    else:
        assert epoch.val["accuracy"] == pytest.approx(np.mean(output.argmax(1) == val.target))
    bondless = next(row for row in range(len(pairs)) if pairs.graphs.sizes[pairs.members[row]].max() == 1)
    np.testing.assert_allclose(
        learner.predict_outputs(pairs.select_rows([bondless]))[0], learner.predict_outputs(pairs)[bondless], atol=1e-3
    )
    assert (learner.predict_outputs(replace(val, extra=np.full_like(val.extra, 280))) != output).any()


@pytest.mark.parametrize("name", CONFIGS)
def test_a_learner_takes_nothing_from_rows_that_it_does_not_train_on(data, name):
    pairs = data["rmse"]
    is_held_out = pairs.split != 0
    corrupted_pairs = Pairs(
        **vars(pairs) | {"target": pairs.target + 50 * is_held_out, "extra": pairs.extra + 50 * is_held_out[:, None]}
    )
    assert train_learner(CONFIGS[name], corrupted_pairs, "rmse")[1] == train_learner(CONFIGS[name], pairs, "rmse")[1]


def test_batches_are_what_pyg_would_collate_from_rdkits_bonds(data):
    pairs = data["rmse"]
    collator = GraphCollator(pairs.graphs, pairs.spec.features, torch.device("cpu"))
    ids = np.r_[: len(pairs.names), 3, 3]
    single_graphs = [collator(np.array([index])) for index in ids]
    expected = Batch.from_data_list([Data(graph.x, graph.edge_index, graph.edge_attr) for graph in single_graphs])
    for key in ("x", "edge_index", "edge_attr", "batch", "ptr"):
        torch.testing.assert_close(collator(ids)[key], expected[key])
    assert collator(ids).num_graphs == len(ids)
    for index, graph in zip(ids, single_graphs, strict=True):
        degrees = [atom.GetDegree() for atom in Chem.MolFromSmiles(pairs.names[index]).GetAtoms()]
        for ends in graph.edge_index:
            assert sorted(ends.bincount(minlength=len(graph.x)).tolist()) == sorted(degrees)


def load_example(name):
    exec((EXAMPLES_DIRECTORY / f"{name}.py").read_text(), namespace := {})
    return namespace


@pytest.mark.parametrize("name", EXAMPLE_MODELS)
def test_an_example_is_short_and_takes_any_number_of_molecules_and_outputs(data, name):
    pairs = data["rmse"]
    batch = GraphCollator(pairs.graphs, pairs.spec.features, torch.device("cpu"))(np.arange(7))
    network = load_example(name)[EXAMPLE_MODELS[name].partition(":")[2]](
        DataShape(batch.x.shape[1], batch.edge_attr.shape[1], 0, 4, 3)
    )
    assert network([batch] * 3, torch.zeros(7, 0)).shape == (7, 4)
    assert len((EXAMPLES_DIRECTORY / f"{name}.py").read_text().splitlines()) < 40


def test_a_directed_message_never_returns_along_its_own_bond():
    """So in a molecule of two atoms, further steps change nothing."""
    encoder = load_example("dmpnn")["Encoder"](DataShape(3, 2, 0, 1, 1), 8, 1)
    bonds = torch.tensor([[0, 2, 3, 1], [1, 3, 2, 0]])
    batch = Batch(x=torch.randn(4, 3), edge_index=bonds, edge_attr=torch.ones(4, 2), batch=torch.tensor([0, 0, 1, 1]))
    shallow, encoder.depth = encoder(batch), 4
    torch.testing.assert_close(encoder(batch), shallow)


@pytest.mark.parametrize("class_count", [1, 3])
def test_boosting_in_blocks_of_trees_equals_one_lightgbm_call(class_count, monkeypatch):
    monkeypatch.setattr(boosting, "TREES_PER_CALL", 5)
    features = np.random.default_rng(0).random((200, 4), np.float32)
    parameters = {"objective": "multiclass" if class_count > 1 else "regression", "num_class": class_count}
    data = lightgbm.Dataset(features, (3 * features[:, 0]).astype(int))
    booster = lightgbm.train(parameters | {"verbosity": -1, "num_threads": 1}, data, 13)
    expected = booster.predict(features, raw_score=True, num_threads=1)
    np.testing.assert_allclose(boosting._predict_raw_scores(booster, features), expected, atol=1e-12)
