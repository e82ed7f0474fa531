import json

import numpy as np
import pytest
import torch

from graphtune.models.cgib import batches
from graphtune.models.pairs.learners.network import TrainingBatch
from tests.models import reference
from tests.samples import ROWS, SOLUTES, compute_outputs, make_shards, make_trainer, write_csv

VARIANTS = ["cgib", "cgib_cont", "cigin", "concat", "ib_first", "ib_joint"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("network")
    labelled = [[a, b, int(energy > 0)] for a, b, energy in ROWS]
    rng = np.random.default_rng(0)
    graphs = [
        {
            "id": i,
            "num_nodes": size,
            "edges": rng.integers(size, size=(2 * size, 2)).tolist(),
            "directed": bool(i % 2),
            "node_labels": rng.choice(["a", "b"], size).tolist(),
            "node_features": rng.integers(2, size=(size, 2)).tolist(),
        }
        for i, size in enumerate(rng.integers(1, 12, 12).tolist())
    ]
    (directory / "graphs.jsonl").write_text("\n".join(map(json.dumps, graphs)))
    distances = [[i, j, rng.random()] for i in range(12) for j in range(i)]
    return {
        "ordered": make_shards(write_csv(directory / "energies.csv")),
        "unordered": make_shards(write_csv(directory / "labels.csv", labelled), ordered=False),
        "graphs": make_shards(
            write_csv(directory / "ids.csv", distances, ["first", "second", "y"]), graphs=directory / "graphs.jsonl"
        ),
    }


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *(("unordered", {"variant": variant, "head": "linear"}) for variant in VARIANTS),
        *(
            (kind, {"variant": variant, "symmetric": True, "shared": kind == "unordered"})
            for variant in VARIANTS[:2]
            for kind in ("ordered", "unordered")
        ),
        *(
            (kind, {"encoder": name, "shared": kind == "graphs"})
            for name in ("gin", "mpnn", "gcn", "gat")
            for kind in ("ordered", "graphs")
        ),
        ("ordered", {"authors": True}),
    ],
    ids=str,
)
def test_outputs_losses_and_gradients_equal_the_papers_equations(data, kind, settings, monkeypatch):
    monkeypatch.setattr(torch, "rand_like", reference.make_fake_uniform)
    monkeypatch.setattr(torch, "randn_like", reference.make_fake_normal)
    monkeypatch.setitem(batches.GROUP_OVERHEAD, "cpu", 40)
    learner = make_trainer(data[kind], dim=5, beta=0.3, tau=0.5, **settings).learner
    network, pairs = learner.network.double(), learner.train.select_rows(np.arange(0, len(learner.train), 5))

    batch = network.collate_batch(learner.inputs, pairs)
    terms = learner.compute_losses(TrainingBatch(batch, network.collate_targets(pairs), 0))
    output, expected = reference.forward(network, pairs)

    assert len(batch.passes[0].sides[0].masks) > 1
    assert set(terms) - {"kept"} == set(expected)
    tolerances = {"rtol": 1e-7, "atol": 1e-9}
    torch.testing.assert_close(network(batch)[:, 0], output, **tolerances)
    torch.testing.assert_close({name: terms[name] for name in expected}, expected, **tolerances)
    gradients, expected_gradients = (
        torch.autograd.grad(losses["loss"], list(network.parameters())) for losses in (terms, expected)
    )
    torch.testing.assert_close(gradients, expected_gradients, **tolerances)


@pytest.mark.parametrize("encoder", ["gin", "mpnn", "gcn", "gat"])
@pytest.mark.parametrize("variant", ["cgib", "cgib_cont"])
def test_water_salts_and_benzene_train_alone_in_a_batch(tmp_path, encoder, variant):
    edge_cases = ["O", "[Na+].[Cl-]", "c1ccccc1", "C", "[He]"]
    rows = [[a, b, i + j / 7] for i, a in enumerate(edge_cases) for j, b in enumerate(edge_cases + SOLUTES[2:4])]
    trainer = make_trainer(
        make_shards(write_csv(tmp_path / "t.csv", rows)), batch_size=1, beta=0.1, encoder=encoder, variant=variant
    )

    epoch = trainer.train_until_validation()

    assert epoch.end is None
    assert np.isfinite([*epoch.train.values(), *epoch.val.values()]).all()
    assert all(parameter.isfinite().all() for parameter in trainer.network.parameters())


def test_a_closed_gate_hides_the_molecules_sums_from_the_product_head(data):
    learner = make_trainer(data["ordered"], head="product", fragments=64).learner
    network, pairs = learner.network.eval(), learner.val
    side = next(network.iterate_passes(network.collate_batch(learner.inputs, pairs))).sides[0]
    tower, closed = network.get_branch(0).tower, torch.zeros(len(side.atoms.layout.atom_to_slot))
    summary = torch.zeros_like(side.summary)

    assert tower(summary, side.atoms, closed).std(0).max() < 1e-6
    assert tower(summary, side.atoms, closed + 1).std(0).max() > 1e-3
    torch.testing.assert_close(tower(side.summary, side.atoms, closed + 1), side.vector)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("settings", [{"encoder": "mpnn"}, {"encoder": "gat", "head": "product", "fragments": 64}])
def test_a_gpu_gives_the_cpus_outputs_and_trains(data, settings):
    cpu, gpu = (make_trainer(data["ordered"], device=device, **settings) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(compute_outputs(gpu, gpu.learner.val), compute_outputs(cpu, cpu.learner.val), atol=1e-3)
    assert gpu.train_until_validation().end is None
