"""PRODIGY against its equations, and what it must never learn from."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphtune
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.few_shot.data import SHOT_COUNT, FewShotData
from graphtune.datasets.graphs.neighbours import NeighbourSampler
from graphtune.datasets.io.values import SPLITS
from graphtune.datasets.prepare import prepare_shards
from graphtune.models.family import EnsembleMember, get_family
from graphtune.models.loop import Trainer
from graphtune.models.nn.sage import Sage, TreeIndex
from graphtune.models.prodigy.config import ProdigyConfig
from graphtune.models.prodigy.episodes import sample_multi_task_episode
from graphtune.models.prodigy.learner import ProdigyLearner
from graphtune.models.prodigy.network import FALSE_EDGE, QUERY_EDGE, SELF_EDGE, TRUE_EDGE, Prodigy
from graphtune.tuner.cli.commands import main
from tests.samples import TRIPLE_HEADER, make_occupation_triples, read_csv, write_csv

SMALL = ProdigyConfig(dim=16, words=256, task_layers=2, episodes=40, epochs=1, batch_size=12, lr=0.01)
EDGES = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 2), st.integers(0, 7)), min_size=1, max_size=40)


def make_class_shards(path, rows, header=TRIPLE_HEADER, **options):
    return prepare_shards(DatasetConfig(data=write_csv(path, rows, header), examples="classes", **options))


def train_and_load_model(shards, directory):
    torch.manual_seed(0)
    trainer = Trainer(get_family("prodigy").create_learner(SMALL, shards.drop_test_rows(), "cpu"), SMALL, "accuracy", 0)
    trainer.train_until_validation()
    get_family("prodigy").save_model([EnsembleMember(SMALL, trainer.serialize_weights())], shards, directory)
    return graphtune.load(directory)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return make_class_shards(tmp_path_factory.mktemp("trades") / "t.csv", make_occupation_triples())


@pytest.fixture(scope="module")
def model(shards, tmp_path_factory):
    return train_and_load_model(shards, tmp_path_factory.mktemp("model"))


def add_inverse_edges(edges):
    return {(a, r, b) for a, r, b in edges} | {(b, r + 3, a) for a, r, b in edges}


@given(EDGES)
def test_sage_on_whole_neighbourhoods_equals_message_passing_on_the_graph(edges):
    torch.manual_seed(0)
    sage, x, edge_embeddings = Sage(6, 2), torch.randn(8, 6), torch.randn(6, 6)
    trees = NeighbourSampler(np.array(edges), 8, 3).sample_trees(np.arange(8), [64, 64])
    actual = sage(TreeIndex.from_trees(trees, "cpu"), x[trees.node], edge_embeddings)[-1]
    for layer in sage.layers:
        messages = [
            [(x[b] + edge_embeddings[r]).relu() for a, r, b in add_inverse_edges(edges) if a == node]
            for node in range(8)
        ]
        x = layer(torch.cat([x, torch.stack([sum(m, torch.zeros(6)) / max(len(m), 1) for m in messages])], 1))
    torch.testing.assert_close(actual, x, atol=1e-4, rtol=1e-4)


@given(EDGES, st.integers(1, 4))
def test_a_sample_holds_only_edges_of_the_graph_and_at_most_the_fan_out(edges, fan_out):
    trees = NeighbourSampler(np.array(edges), 8, 3).sample_trees(np.arange(8), [fan_out], np.random.default_rng(0))
    assert set(zip(trees.parent, trees.edge_type, trees.node[8:], strict=True)) <= add_inverse_edges(edges)
    degree = np.bincount([a for a, _, _ in add_inverse_edges(edges)], minlength=8)
    assert np.bincount(trees.parent, minlength=8).tolist() == degree.clip(max=fan_out).tolist()


def test_the_task_graph_equals_attention_over_its_listed_edges():
    torch.manual_seed(0)
    network, label = Prodigy(SMALL, on_edges=False), np.array([0, 1, 1, 2, 0])
    prompts, queries = torch.randn(5, 16), torch.randn(2, 16)
    states = [*prompts, *queries, *(prompts[label == y].mean(0) for y in range(3))]
    edges = [(i, i, SELF_EDGE) for i in range(10)] + [(i, 7 + y, QUERY_EDGE) for i in (5, 6) for y in range(3)]
    for i, y in np.ndindex(5, 3):
        edges += [
            (i, 7 + y, TRUE_EDGE if label[i] == y else FALSE_EDGE),
            (7 + y, i, TRUE_EDGE if label[i] == y else FALSE_EDGE),
        ]

    def update_node(layer, i):
        messages = [(states[j], layer.edge.weight[kind]) for to, j, kind in edges if to == i]
        beta = torch.cat([layer.score((layer.query(states[i]) + layer.key(h) + e).relu()) for h, e in messages])
        total = sum(alpha * layer.value(h) for alpha, (h, _) in zip(beta.softmax(0), messages, strict=True))
        return layer.norm(states[i] + layer.out(total)).relu()

    for layer in network.task:
        states = [update_node(layer, i) for i in range(10)]
    cosines = torch.stack([torch.cosine_similarity(states[i], torch.stack(states[7:])) for i in (5, 6)])
    logits = network(prompts[None], torch.eye(3, dtype=torch.bool)[label], queries[None])
    torch.testing.assert_close(logits[0], cosines / 0.07, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_classes_are_disjoint_and_no_held_out_edge_is_in_the_graph(tmp_path, seed):
    data = FewShotData.from_shards(make_class_shards(tmp_path / "t.csv", make_occupation_triples(), seed=seed))
    train, val, test = (set(data.select_split(split).label) for split in SPLITS)
    assert (len(train), len(val), len(test), len(train | val | test)) == (8, 2, 2, 12)
    assert set(data.context.edges[:, 1]) == train


def test_a_training_episode_hides_its_own_relations(shards, monkeypatch):
    learner = ProdigyLearner(
        SMALL.model_copy(update={"matching": 0}), FewShotData.from_shards(shards.drop_test_rows()), "cpu"
    )
    labels = {tuple(ends): label for ends, label in zip(learner.train.endpoints, learner.train.label, strict=True)}
    graph, samples = learner.graph.neighbours, []
    sample = graph.sample_trees
    monkeypatch.setattr(graph, "sample_trees", lambda *arguments: samples.append(sample(*arguments)) or samples[-1])
    assert len(list(learner.iterate_batches(np.random.default_rng(0)))) == len(samples) == SMALL.episodes
    for trees in samples:
        episode_labels = {labels[tuple(ends)] for ends in trees.node[: trees.level_ends[0]].reshape(-1, 2)}
        assert len(trees.edge_type)
        assert not episode_labels & set(trees.edge_type % 12)


@given(st.integers(0, 99))
def test_a_query_is_never_one_of_its_episodes_prompts(seed):
    rows = sample_multi_task_episode(
        [np.arange(4), np.arange(4, 30), np.arange(30, 35)], 3, 6, np.random.default_rng(seed)
    )
    assert not set(rows[:, :SHOT_COUNT].ravel()) & set(rows[:, SHOT_COUNT:].ravel())


def make_prompts_and_queries():
    rows = [
        row for row in make_occupation_triples() if row[1] in ("baker to miner", "miner to sailor", "tailor to baker")
    ]
    return rows[::5], [row for i, row in enumerate(rows) if i % 5]


def test_relabelling_the_classes_relabels_the_predictions(model):
    examples, query_rows = make_prompts_and_queries()
    queries, classes = [(head, tail) for head, _, tail in query_rows], sorted({row[1] for row in examples})
    before = model.predict_details(queries, examples)
    renamed = dict(zip(classes, classes[1:] + classes[:1], strict=True))
    after = model.predict_details(queries, [[head, renamed[name], tail] for head, name, tail in examples[::-1]])
    assert after["prediction"] == [renamed[name] for name in before["prediction"]]
    assert after["probability"] == pytest.approx(before["probability"], abs=1e-3)
    assert set(before["prediction"]) == set(classes)


def test_neither_a_querys_label_nor_other_queries_reach_the_model(model):
    examples, query_rows = make_prompts_and_queries()
    others, weights = (
        [row for row in make_occupation_triples() if row not in examples + query_rows],
        model.networks[0].words.clone(),
    )
    queries = [(head, tail) for head, _, tail in query_rows]
    alone = [model.predict_details([query], examples, others)["probability"][0] for query in queries[:5]]
    assert model.predict_details(queries, examples, make_occupation_triples())["probability"][:5] == pytest.approx(
        alone, abs=1e-3
    )
    assert torch.equal(weights, model.networks[0].words)


def test_nodes_are_classified_by_their_text_and_links_even_if_new(tmp_path):
    topics = ["acid", "base", "salt", "metal", "dye", "gas", "oil"]
    rows = [[f"n{t}-{i}", topic, f"{topic} paper {i % 3}"] for t, topic in enumerate(topics) for i in range(8)]
    links = write_csv(tmp_path / "links.csv", [[f"n{t}-{i}", f"n{t}-{i + 1}"] for t in range(7) for i in range(7)], [])
    shards = make_class_shards(
        tmp_path / "t.csv", [*rows, ["x", "", "no label"]], ["ID", "Class", "Text"], graphs=links
    )
    assert shards.metadata.counts == {"train": 24, "val": 16, "test": 16}
    train_and_load_model(shards, tmp_path / "model")
    examples = write_csv(tmp_path / "few.csv", [row[:2] for row in rows[:16:2]], ["node", "label"])
    query_file = write_csv(
        tmp_path / "queries.csv", [["n0-1", ""], ["new", "base paper 1"], ["lost", ""]], ["node", "text"]
    )
    links.write_text(links.read_text() + "n1-2,new\nnew,n1-4\n")
    files = ["--examples", examples, "--graphs", links, "--out", tmp_path / "out.csv"]
    command = ["predict", tmp_path / "model", query_file, *files]
    assert main(list(map(str, command))) == 0
    predictions = read_csv(tmp_path / "out.csv")
    assert [row["prediction"] for row in predictions] == ["acid", "base", ""]
    assert predictions[2]["error"] == '"lost" is not in the graph'


def test_too_few_classes_are_refused(tmp_path):
    with pytest.raises(graphtune.InputError, match="has 5 classes with at least 4 examples"):
        make_class_shards(tmp_path / "t.csv", make_occupation_triples()[: 5 * 16 + 3])
