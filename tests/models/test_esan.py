"""ESAN against its equations, one subgraph at a time on PyG's layers."""

import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem
from torch.func import functional_call
from torch_geometric.nn import GINEConv, GraphConv
from torch_geometric.utils import k_hop_subgraph

from graphtune import InputError
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.graphs.graph_files import GraphFile
from graphtune.datasets.graphs.molecules import MoleculeFeaturiser
from graphtune.datasets.graphs.packed import PackedGraphs
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.datasets.prepare import prepare_shards
from graphtune.models.esan.bags import make_bags
from graphtune.models.esan.config import EsanConfig
from graphtune.models.esan.learner import EsanLearner
from graphtune.models.esan.network import SUM_SCALE
from tests.samples import SOLUTES, write_csv

POLICIES = ["node_deleted", "edge_deleted", "ego", "ego_plus"]


FEATURES = MoleculeFeaturiser().features


def make_network(features=FEATURES, **settings):
    torch.manual_seed(0)
    spec = PairSpec(
        features=features,
        task="regression",
        single=True,
        ordered=False,
        headings=("smiles", "smiles"),
        roles=("molecule", "molecule"),
        target="y",
    )
    return EsanLearner(EsanConfig(**{"dim": 6, "layers": 2, **settings}), spec).double()


def pack_graphs(smiles):
    return PackedGraphs.from_graphs([MoleculeFeaturiser().build_graph(text) for text in smiles])


def make_unlabelled_pairs(network, graphs):
    rows = np.arange(len(graphs))
    return Pairs.from_unlabelled(network.spec, graphs, [], rows[:, None], None, np.empty((len(rows), 0)), rows)


def run_network(network, graphs):
    return network(network.collate_batch(graphs, make_unlabelled_pairs(network, graphs), draw=0))


def predict_graphs(network, graphs):
    return network.predict_outputs(make_unlabelled_pairs(network, graphs))


def build_bag(policy, size, edges):
    """Return each subgraph's kept edges and its marked root."""
    if policy == "edge_deleted":
        deletion_masks = [
            (edges[:, :2] == edge[:2]).all(1) | (edges[:, [1, 0]] == edge[:2]).all(1)
            for edge in edges
            if edge[0] < edge[1]
        ]
        return [(edges[~mask], None) for mask in deletion_masks] or [(edges, None)]
    if policy == "node_deleted":
        return [(edges[(edges[:, :2] != node).all(1)], None) for node in range(size)]
    if policy == "whole":
        return [(edges, None)]
    ego_masks = [k_hop_subgraph(node, 2, edges[:, :2].T, num_nodes=size)[3] for node in range(size)]
    return [(edges[mask], node if policy == "ego_plus" else None) for node, mask in enumerate(ego_masks)]


def compute_reference_outputs(network, smiles):
    def apply_batch_norm(norm, rows):
        joined = torch.nn.functional.batch_norm(torch.cat(rows), None, None, norm.weight, norm.bias, training=True)
        return joined.split([len(x) for x in rows])

    def apply_convolution(layer, x, edges):
        if network.config.encoder == "gin":
            return layer.mlp(GINEConv(torch.nn.Identity())(x, edges[:, :2].T, layer.bond(layer.bonds[edges[:, 2]])))
        weights = {
            "lin_rel.weight": layer.neighbours.weight,
            "lin_rel.bias": layer.neighbours.bias,
            "lin_root.weight": layer.root.weight,
        }
        return functional_call(GraphConv(6, 6), weights, (x, edges[:, :2].T))

    graph_indices, xs, edge_lists, graph_edges = [], [], [], []
    for graph_index, graph in enumerate(map(MoleculeFeaturiser().build_graph, smiles)):
        graph_edges.append(edges := torch.tensor(graph.edges).long())
        for subgraph_edges, root in build_bag(network.policy, len(graph.labels), edges):
            labels = np.column_stack([graph.labels, np.arange(len(graph.labels)) == root])
            xs.append(network.embedding.labels.weight[torch.tensor(labels).long() + network.embedding.offsets].sum(1))
            graph_indices.append(graph_index)
            edge_lists.append(subgraph_edges)

    def average_by_graph(rows):
        return [
            torch.stack([x for x, graph_index in zip(rows, graph_indices, strict=True) if graph_index == i]).mean(0)
            for i in range(len(smiles))
        ]

    for depth, block in enumerate(network.siamese):
        updates = apply_batch_norm(
            block.norm, [apply_convolution(block.layer, x, edges) for x, edges in zip(xs, edge_lists, strict=True)]
        )
        if network.config.variant == "dss":
            other = network.sharing[depth]
            shared = apply_batch_norm(
                other.norm,
                [
                    apply_convolution(other.layer, x, edges)
                    for x, edges in zip(average_by_graph(xs), graph_edges, strict=True)
                ],
            )
            updates = [update + shared[graph_index] for update, graph_index in zip(updates, graph_indices, strict=True)]
        xs = [x + update.relu() for x, update in zip(xs, updates, strict=True)]
    sets = average_by_graph([network.subgraph(torch.cat([x.mean(0), SUM_SCALE * x.sum(0)])) for x in xs])
    return network.out(apply_batch_norm(network.norm, [torch.stack(sets)])[0])


@pytest.mark.parametrize(
    "settings",
    [
        *({"variant": variant, "policy": policy} for variant in ("ds", "dss") for policy in POLICIES),
        {"variant": "dss", "encoder": "graphconv"},
        {"variant": "plain"},
    ],
    ids=str,
)
def test_outputs_and_gradients_equal_the_equations(settings):
    network, smiles = make_network(**settings), ["O", "[Na+].[Cl-]", "CCCCCCO", "Oc1ccccc1", "C1CC1"]
    actual, plain = run_network(network, pack_graphs(smiles)), compute_reference_outputs(network, smiles)
    torch.testing.assert_close(actual, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.sin().sum(), list(network.parameters())) for out in (actual, plain))
    )


@given(
    st.sampled_from(POLICIES),
    st.sampled_from(["ds", "dss"]),
    st.sampled_from([0.2, 1]),
    st.lists(st.sampled_from(SOLUTES), min_size=2, max_size=4),
    st.integers(1, 999),
)
def test_a_prediction_depends_on_neither_node_order_nor_batch(policy, variant, fraction, smiles, seed):
    network = make_network(policy=policy, variant=variant, fraction=fraction).eval()
    # Which of several symmetric nodes a sample takes together is up to their order.
    last = Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles[-1]), 1, randomSeed=seed)[0]
    expected = predict_graphs(network, pack_graphs([smiles[-1] if variant == "dss" and fraction < 1 else last]))
    np.testing.assert_allclose(predict_graphs(network, pack_graphs(smiles))[-1:], expected, atol=1e-9)


@given(st.sampled_from(POLICIES), st.sampled_from([0.05, 0.2, 0.5]))
def test_sampling_keeps_its_fraction_and_draws_differ(policy, fraction):
    graphs = pack_graphs(SOLUTES)
    first, other = (make_bags(graphs, policy, fraction, draw) for draw in (0, 1))
    assert first.sizes.tolist() == [math.ceil(round(fraction * size, 9)) for size in make_bags(graphs, policy).sizes]
    assert not np.array_equal(first.subgraphs.edges, other.subgraphs.edges)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_bag_tells_a_hexagon_from_two_triangles_and_a_plain_network_cannot(tmp_path, policy):
    rings = {"one": [[i, (i + 1) % 6] for i in range(6)], "two": [[i, i // 3 * 3 + (i + 1) % 3] for i in range(6)]}
    (path := tmp_path / "g.jsonl").write_text(
        "\n".join(json.dumps({"id": k, "num_nodes": 6, "edges": v}) for k, v in rings.items())
    )
    items = GraphFile.from_file(path)
    graphs = PackedGraphs.from_graphs([items.build_graph(name) for name in rings])
    esan, plain = (
        predict_graphs(make_network(items.features, variant=v, policy=policy, layers=3).eval(), graphs)
        for v in ("ds", "plain")
    )
    assert np.ptp(esan) > 1e-7 > 1e-12 > np.ptp(plain)


def load_labelled_graphs(path, **options):
    return Pairs.from_shards(prepare_shards(DatasetConfig(data=path, examples="graphs", **options)))


ASSAYS = [
    [f"m{n}", "C" * n + end, int(end == "O"), "" if n % 3 == 0 else int(n > 9)] for n in range(1, 21) for end in "ON"
]


def test_several_assays_are_found_and_a_missing_label_teaches_nothing(tmp_path):
    data = load_labelled_graphs(
        write_csv(tmp_path / "t.csv", [*ASSAYS, ["x", "CS", "", ""]], ["name", "Structure", "polar", "long"])
    )
    assert (data.spec.targets, data.spec.task, len(data)) == (("polar", "long"), "binary", 40)
    output = torch.zeros(len(data), 2, requires_grad=True)
    network = EsanLearner(EsanConfig(), data.spec)
    network.compute_supervised_loss(output, network.collate_targets(data)).backward()
    assert ((output.grad == 0).numpy() == np.isnan(data.target)).all()
    assert np.isnan(data.target).sum() == 12


def test_several_numbers_are_not_taken_for_targets_by_default(tmp_path):
    path = write_csv(
        tmp_path / "t.csv", [[row[1], i / 7, i * 1.5] for i, row in enumerate(ASSAYS)], ["smiles", "logP", "mass"]
    )
    with pytest.raises(InputError, match="choose the target"):
        load_labelled_graphs(path)
    assert load_labelled_graphs(path, target="mass, logp").spec.targets == ("mass", "logP")


def test_public_graph_data_follows_its_protocol(public_data):
    tox21, exp = (
        Pairs.from_shards(prepare_shards(DatasetConfig(dataset=name, examples="graphs"))) for name in ("tox21", "exp")
    )
    assert (len(tox21), tox21.target.shape[1]) == (7831 - 8, 12)
    assert np.bincount(tox21.split) == pytest.approx([6264, 783, 784], abs=8)
    split = dict(zip((int(exp.names[i]) for i in exp.first), exp.split, strict=True))
    assert all(split[graph] == split[graph + 1] for graph in range(0, 1200, 2))


def test_a_column_name_that_is_also_a_smiles_stays_in_the_header(tmp_path):
    rows = [["C" * n + "O", n % 2, n // 2 % 2] for n in range(1, 61)]
    metadata = prepare_shards(
        DatasetConfig(data=write_csv(tmp_path / "t.csv", rows, ["SMILES", "A", "B"]), examples="graphs")
    ).metadata
    assert (metadata.spec["targets"], metadata.left_out) == (["A", "B"], {})


def test_an_untrained_network_already_knows_that_a_class_is_rare(tmp_path):
    data = load_labelled_graphs(
        write_csv(tmp_path / "t.csv", [["C" * n + "O", int(n % 10 == 0)] for n in range(1, 101)], ["smiles", "y"])
    )
    network = EsanLearner.create_trainer(EsanConfig(dim=8, layers=1), data, "auroc", "cpu", 0).network
    assert run_network(network, data.graphs).mean().sigmoid().item() == pytest.approx(0.1, abs=0.05)
