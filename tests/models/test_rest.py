"""REST against its equations, one edge at a time, on subgraphs found by breadth-first search."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.families import extract_subgraph_by_bfs
from graphtune import InputError
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.prepare import prepare_shards
from graphtune.datasets.triples.build import read_triples
from graphtune.datasets.triples.data import Triples
from graphtune.models.rest import learner
from graphtune.models.rest.config import RestConfig
from graphtune.models.rest.network import MIN_VARIANCE, Rest
from graphtune.models.rest.ranking import compute_ranking_scores, corrupt_triples
from graphtune.models.rest.subgraphs import KnowledgeGraph
from tests.samples import make_kinship_triples, write_csv

ENTITIES, RELATIONS = 12, 3
triples = st.tuples(st.integers(0, ENTITIES - 1), st.integers(0, RELATIONS - 1), st.integers(0, ENTITIES - 1))
graphs, kinds = st.lists(triples, min_size=1, max_size=20), st.sampled_from(["enclosing", "unclosing"])


def make_network(**settings):
    torch.manual_seed(0)
    return Rest(RestConfig(**{"dim": 4, "layers": 3, "hops": 2, **settings}), RELATIONS).double().eval()


def predict_logits(network, facts, queries):
    return learner.create_scorer([network])(KnowledgeGraph(np.array(facts), ENTITIES, RELATIONS), np.array(queries))


def compute_reference_logit(network, facts, query):
    config = network.config
    known = extract_subgraph_by_bfs(frozenset(facts), query, config.hops, config.subgraph == "enclosing")
    edges = [query, *known, *((z, y + RELATIONS, x) for x, y, z in known)]
    r, zero = [network.relation.weight[y] for _, y, _ in edges], torch.zeros(4).double()
    e = [r[i] if i == 0 or config.initialisation == "full" else zero for i in range(len(edges))]
    q, h, seen = [network.asked.weight[query[1]]] * len(edges), dict.fromkeys(range(ENTITIES), zero), []
    for layer in network.layers:
        f, incoming = layer.functions, {node: [] for node in h}
        for i, (x, _, z) in enumerate(edges):
            if config.functions == "rnn":
                w1, w2, b = f.from_edge.weight.chunk(3), f.from_node.weight.chunk(2), f.from_node.bias.chunk(2)
                delta, gamma = (torch.sigmoid(w1[k] @ (r[i] * e[i]) + w2[k] @ h[x] + b[k]) for k in (0, 1))
                c = torch.tanh(w1[2] @ (r[i] * e[i]) + f.from_reset.weight @ (gamma * h[x]))
                incoming[z].append(delta * c + (1 - delta) * h[x])
            elif config.functions == "mlp":
                incoming[z].append(f.mlps[0](torch.cat([h[x], e[i], r[i]])))
            else:
                incoming[z].append(h[x] + e[i] + 2 * r[i] if config.functions == "sum" else (h[x] + e[i]) * r[i])
        for node, messages in incoming.items():
            m = torch.stack(messages or [zero])
            deviation = m.var(0, correction=0).clamp_min(MIN_VARIANCE).sqrt()
            h[node] = layer.aggregate(torch.cat([m.mean(0), m.amax(0), m.amin(0), deviation, h[node]]))
        for i, (x, _, _) in enumerate(edges):
            if config.functions == "rnn":
                e[i], q[i] = (
                    state[0]
                    for state in torch.lstm_cell(
                        h[x][None],
                        (e[i][None], q[i][None]),
                        f.lstm_node.weight,
                        f.lstm_edge.weight,
                        f.lstm_node.bias,
                        0 * f.lstm_node.bias,
                    )
                )
            elif config.functions == "mlp":
                e[i] = f.mlps[1](torch.cat([h[x], e[i]]))
            else:
                e[i] = h[x] + e[i] if config.functions == "sum" else h[x] * e[i]
        seen += [e[0], h[query[0]], h[query[2]]]
    return network.scorer(torch.cat(seen)).item()


@given(
    graphs,
    st.lists(triples, max_size=2),
    kinds,
    st.sampled_from(["rnn", "rnn", "sum", "product", "mlp"]),
    st.sampled_from(["single", "full"]),
)
def test_a_batch_equals_the_equations_query_by_query(facts, queries, subgraph, functions, initialisation):
    network, queries = (
        make_network(subgraph=subgraph, functions=functions, initialisation=initialisation),
        [facts[0], *queries],
    )
    assert predict_logits(network, facts, queries) == pytest.approx(
        [compute_reference_logit(network, facts, query) for query in queries], abs=1e-8
    )


@given(graphs, triples, kinds | st.just("paths"), st.integers(1, 3))
def test_whether_the_graph_holds_the_queried_edge_changes_nothing(facts, query, subgraph, hops):
    network, without = make_network(subgraph=subgraph, hops=hops), [fact for fact in facts if fact != query]
    if without:
        assert predict_logits(network, [*without, query], [query]) == pytest.approx(
            predict_logits(network, without, [query]), abs=1e-10
        )


@given(graphs, triples, st.permutations(range(ENTITIES)))
def test_renaming_entities_changes_nothing(facts, query, names):
    renamed, network = (
        [(names[head], relation, names[tail]) for head, relation, tail in (query, *facts)],
        make_network(),
    )
    assert predict_logits(network, renamed[1:], renamed[:1]) == pytest.approx(
        predict_logits(network, facts, [query]), abs=1e-8
    )


def find_path_entities(facts, query, hops):
    graph = KnowledgeGraph(np.array(facts), np.max(facts) + 1, RELATIONS)
    return set(graph.find_path_entities(np.array([query]), hops).nonzero()[1].tolist())


@pytest.mark.parametrize(("hops", "expected"), [(3, set(range(7))), (2, {0, 1, 5, 6})])
def test_paths_join_the_ends_within_twice_the_hops_and_leave_out_dead_ends(hops, expected):
    chain, dead_end = [(index, 0, index + 1) for index in range(6)], [(2, 1, 7), (7, 1, 8)]
    assert find_path_entities(chain + dead_end, (0, 2, 6), hops) == expected


def test_paths_stay_small_around_hubs_and_keep_the_rare_path():
    hub_edges = [(end, 0, other) for end in (0, 1) for other in range(3, 500)] + [
        (2, 1, other) for other in range(3, 500)
    ]
    entities = find_path_entities([*hub_edges, (0, 1, 500), (500, 1, 1)], (0, 2, 1), 3)
    assert {0, 1, 500} < entities
    assert len(entities) < 20


def test_a_training_triple_is_absent_from_the_graph_for_its_negatives_too(tmp_path, monkeypatch):
    data, batches = (
        load_triples(write_csv(tmp_path / "t.csv", make_kinship_triples("a", 6), ["head", "relation", "tail"])),
        [],
    )
    rest = learner.RestLearner(RestConfig(dim=4, layers=2, batch_size=4), data, "cpu")
    monkeypatch.setattr(learner, "KnowledgeGraph", lambda facts, *sizes: set(map(tuple, facts.tolist())))
    monkeypatch.setattr(
        rest,
        "_collate_batch",
        lambda facts, candidates, candidate_mask: batches.append((facts, candidates[:, 0].tolist())),
    )
    list(rest.iterate_batches(np.random.default_rng(0)))
    assert sorted(triple for _, true in batches for triple in true) == sorted(rest.train.tolist())
    assert all(facts.isdisjoint(map(tuple, true)) and len(facts) > 0.8 * len(rest.train) for facts, true in batches)


@given(graphs, st.sampled_from([0, 2]))
def test_negatives_are_distinct_false_and_differ_on_one_side(facts, side):
    candidates, candidate_mask = corrupt_triples(
        np.array(facts), np.full(len(facts), side), np.array(facts), 5, np.random.default_rng(0)
    )
    for fact, row, mask in zip(facts, candidates, candidate_mask, strict=True):
        negatives = set(map(tuple, row[mask][1:].tolist()))
        assert len(negatives) == mask.sum() - 1
        assert not negatives & set(facts)
        assert all((other[1], other[2 - side]) == (fact[1], fact[2 - side]) for other in negatives)


def test_a_constant_scorer_gets_chance_and_ranks_count_within_a_list():
    constant = compute_ranking_scores(np.zeros((3, 50)))
    assert [constant[name] for name in ("hits_at_10", "auroc", "average_precision")] == pytest.approx([0.2, 0.5, 0.5])
    tenth, eleventh = np.r_[40.5, 1:50], np.r_[39.5, 1:50] + 100
    scores = compute_ranking_scores(np.stack([tenth, eleventh]))
    assert (scores["hits_at_10"], scores["mrr"]) == pytest.approx((0.5, (1 / 10 + 1 / 11) / 2))


def load_triples(path, **options):
    return Triples.from_shards(prepare_shards(DatasetConfig(data=path, examples="triples", **options)))


def test_micro_batches_have_the_whole_batchs_gradient(tmp_path, monkeypatch):
    data, gradients = (
        load_triples(write_csv(tmp_path / "t.csv", make_kinship_triples("a", 6), ["head", "relation", "tail"])),
        [],
    )
    for limit in (10**6, 50):
        monkeypatch.setitem(learner.MAX_BATCH_EDGES, "cpu", limit)
        torch.manual_seed(0)
        rest = learner.RestLearner(RestConfig(dim=4, layers=2), data, "cpu")
        loss = rest.compute_losses(next(rest.iterate_batches(np.random.default_rng(0))))["loss"]
        loss.backward()
        gradients.append([loss.detach(), *(parameter.grad for parameter in rest.network.parameters())])
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_triples_are_read_by_column_name_or_in_order_and_repeats_count_once(tmp_path):
    rows = make_kinship_triples("0", 6)
    plain = load_triples(write_csv(tmp_path / "plain.tsv", rows[1:], rows[0], delimiter="\t"))
    headed = load_triples(
        write_csv(tmp_path / "headed.csv", [row[::-1] for row in (*rows, rows[3])], ["Object", "Predicate", "Subject"])
    )
    assert len(plain) == len(rows)
    assert (plain.names, plain.triple.tolist(), plain.split.tolist()) == (
        headed.names,
        headed.triple.tolist(),
        headed.split.tolist(),
    )
    with pytest.raises(InputError, match="cannot find head, relation, tail"):
        load_triples(write_csv(tmp_path / "wide.csv", [[*row, 1] for row in rows], ["a", "b", "c", "d"]))


def test_a_trial_sees_nothing_of_the_inductive_graph(public_data):
    shards = prepare_shards(DatasetConfig(dataset="wn18rr-v1", examples="triples"))
    whole, seen = Triples.from_shards(shards), Triples.from_shards(shards.drop_test_rows())
    assert (shards.metadata.counts, len(whole.get_observed_triples("test"))) == (
        {"train": 5410, "val": 630, "test": 188},
        1618,
    )
    assert not np.isin(whole.get_observed_triples("test")[:, ::2], seen.triple[:, ::2]).any()


def test_a_hub_gets_every_false_triple_that_there_is():
    truths = np.array([[head, 0, 0] for head in range(1, 281)] + [[head, 1, 0] for head in range(281, 301)])
    candidates, candidate_mask = corrupt_triples(truths[:5], np.zeros(5, int), truths, 49, np.random.default_rng(0))
    assert [sorted(row[1:][mask[1:], 0]) for row, mask in zip(candidates, candidate_mask, strict=True)] == [
        [*range(281, 301)]
    ] * 5


def test_a_no_break_space_makes_no_other_name(tmp_path):
    rows = [["a", "part of", "b c"], ["b\xa0c", "part\xa0of", "d"]]
    assert read_triples(write_csv(tmp_path / "t.csv", rows, [])).texts == [["a", "b c"], ["part of"] * 2, ["b c", "d"]]
