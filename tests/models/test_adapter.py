"""The adapter against torch's own attention, and the edges that its encoder must never see."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import graphtune
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.prepare import prepare_shards
from graphtune.models.adapter.config import AdapterConfig
from graphtune.models.adapter.holdout import FEW_SHOT_EDGE_COUNT, ColdStartEvaluator
from graphtune.models.adapter.learner import AdapterLearner, compute_contrastive_loss
from graphtune.models.adapter.network import ATTENTION_HEAD_COUNT, TokenLayer
from graphtune.models.evaluation.metrics import compute_probabilities
from graphtune.models.family import EnsembleMember, get_family
from graphtune.models.loop import Trainer
from tests.samples import TYPED_PAIR_HEADER, make_typed_pairs, write_csv

SMALL = AdapterConfig(dim=16, tokens=2, layers=2, batch_size=16, epochs=1, neighbours=256, lr=0.01)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    rows = make_typed_pairs()
    repeats = [[second, first, "other"] for first, second, _ in rows[::7]]
    return prepare_shards(
        DatasetConfig(
            data=write_csv(tmp_path_factory.mktemp("typed") / "t.csv", rows + repeats, TYPED_PAIR_HEADER),
            examples="links",
        )
    )


def get_observed_edges(observed):
    """Every pair of nodes that the encoder can reach one from the other."""
    trees = observed.graph.sample_trees(np.arange(len(observed.embedding_index)), [256])
    return set(zip(trees.parent, trees.node[trees.level_ends[0] :], strict=True))


def test_a_token_layer_is_attention_over_the_tokens_and_the_views():
    torch.manual_seed(0)
    layer, tokens, views = TokenLayer(16), torch.randn(5, 3, 16), torch.randn(5, 2, 16)
    attention = nn.MultiheadAttention(16, ATTENTION_HEAD_COUNT, batch_first=True)
    attention.in_proj_weight.data = torch.cat([layer.query.weight, layer.memory.weight])
    attention.in_proj_bias.data, attention.out_proj = torch.cat([layer.query.bias, layer.memory.bias]), layer.out
    memory = torch.cat([layer.norm(tokens), views], 1)
    middle = tokens + attention(layer.norm(tokens), memory, memory)[0]
    torch.testing.assert_close(layer(tokens, views), middle + layer.feed(middle))


def test_every_token_counts_in_the_contrastive_loss():
    tokens = torch.eye(4)[:, None].repeat(1, 2, 1)
    half = torch.stack([tokens[:, 0], torch.zeros(4, 4)], 1)
    for other, similarity in ((tokens, 10), (half, 5), (half.flip(1), 5)):
        assert compute_contrastive_loss(tokens, other).item() == pytest.approx(
            np.log1p(3 * np.exp(-similarity)), abs=1e-5
        )


def test_no_training_step_scores_an_edge_of_its_graph(shards):
    learner, scored = AdapterLearner(SMALL, Pairs.from_shards(shards.drop_test_rows()), "cpu"), set()
    for observed, edges in learner.iterate_holdouts(np.random.default_rng(0)):
        scored |= (pairs := {(first, second) for first, _, second in edges})
        assert not pairs & get_observed_edges(observed)
    assert len(scored) > 0.9 * len(learner.train)


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_held_out_drug_shows_none_or_a_few_edges_and_those_are_not_scored(shards, split):
    pairs = Pairs.from_shards(shards)
    evaluator, held_out = ColdStartEvaluator(pairs, split), pairs.select_split(split)
    new = [
        node
        for node in np.unique([held_out.first, held_out.second])
        if not evaluator.observed_graphs[0].embedding_index[node]
    ]
    assert new
    for observed, count in zip(evaluator.observed_graphs, (0, FEW_SHOT_EDGE_COUNT), strict=True):
        assert not set(
            zip(evaluator.query_pairs.first, evaluator.query_pairs.second, strict=True)
        ) & get_observed_edges(observed)
        assert [sum(a == node for a, _ in get_observed_edges(observed)) for node in new] == [count] * len(new)


@pytest.mark.parametrize(
    ("variant", "unused"),
    [("adapter", set()), ("concat", set()), ("molecule", {"graph"}), ("graph", {"molecule"})],
)
def test_each_variant_trains_the_networks_that_it_names(shards, variant, unused):
    learner = AdapterLearner(SMALL.model_copy(update={"variant": variant}), Pairs.from_shards(shards), "cpu")
    learner.compute_losses(next(learner.iterate_batches(np.random.default_rng(0))))["loss"].backward()
    updated = {name.split(".")[0] for name, weight in learner.network.named_parameters() if weight.grad is not None}
    assert {"molecule", "graph"} - updated == unused
    assert ("join" in updated) == (variant == "adapter")


def test_the_saved_model_predicts_new_drugs_as_they_were_tested(shards, tmp_path):
    trainer = Trainer(AdapterLearner(SMALL, Pairs.from_shards(shards.drop_test_rows()), "cpu"), SMALL, "accuracy", 0)
    trainer.train_until_validation()
    get_family("adapter").save_model([EnsembleMember(SMALL, trainer.serialize_weights())], shards, tmp_path)
    model, pairs = graphtune.load(tmp_path), Pairs.from_shards(shards)
    evaluator, test = ColdStartEvaluator(pairs, "test"), pairs.select_split("test")
    queries = list(zip(*list(evaluator.query_pairs.to_columns().values())[:2], strict=True))
    support = test.select_rows(np.flatnonzero(~np.isin(test.group, evaluator.query_pairs.group))).to_columns()
    observed = list(zip(support["first"], support["second"], support["target"], strict=True))
    for output, graph in zip(
        evaluator.predict_outputs(model.networks).transpose(1, 0, 2), (None, observed), strict=True
    ):
        expected = compute_probabilities(output, model.metadata.temperature).max(1)
        np.testing.assert_allclose(model.predict_details(queries, graph)["probability"], expected, atol=1e-4)
    frame = pd.DataFrame(queries, columns=["first", "second"])
    assert model.predict_details(frame[["second", "first"]]) == model.predict_details(queries)
    assert model.predict_details([observed[0][1::-1]], observed)["warning"][0].startswith("already known")
    with pytest.raises(graphtune.InputError, match='known pair 0: the type "odd" was not seen'):
        model.predict(queries, [("CCO", "CCN", "odd")])
