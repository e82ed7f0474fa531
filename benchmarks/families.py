"""ESAN's step beside PyG's on every subgraph, and REST's extraction beside a search per triple."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache

import numpy as np
import torch
from torch import nn

from benchmarks.networks import create_trainer_step, measure_call_rate, measure_step_rate
from graphtune.datasets.config import DatasetConfig
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.prepare import prepare_shards
from graphtune.datasets.triples.data import Triples
from graphtune.models import device
from graphtune.models.esan.config import EsanConfig
from graphtune.models.esan.learner import EsanLearner
from graphtune.models.nn.pyg import import_torch_geometric
from graphtune.models.rest.subgraphs import KnowledgeGraph

import_torch_geometric()

from torch_geometric.data import Batch, Data  # noqa: E402
from torch_geometric.nn import GINEConv, global_mean_pool  # noqa: E402
from torch_geometric.utils import k_hop_subgraph  # noqa: E402

Triple = tuple[int, int, int]

QUERY_COUNT = 512


def measure_esan_rate(program: str, policy: str, dataset: str) -> float:
    """Return graphs per second through a DS-GNN step with full bags, at 4 layers of width 64."""
    device.configure_worker_process(1)
    config, rng = EsanConfig(policy=policy, batch_size=32), np.random.default_rng(0)
    data = Pairs.from_shards(prepare_shards(DatasetConfig(dataset=dataset, examples="graphs")))
    trainer = EsanLearner.create_trainer(config, data, "", "cpu", 0)
    network = trainer.network
    if program == "graphtune":
        return measure_step_rate(create_trainer_step(trainer))
    convolution = GINEConv(nn.Identity())

    def build_bag(index: int) -> list[Data]:
        graph = data.graphs.select_graphs(data.first[index : index + 1])
        labels, edges, size = torch.tensor(graph.labels).long(), torch.tensor(graph.edges).long(), len(graph.labels)
        subgraphs = []
        for node in range(size):
            is_ego = policy == "ego_plus"
            if is_ego:
                edge_mask = k_hop_subgraph(node, 2, edges[:, :2].T, num_nodes=size)[3]
            else:
                edge_mask = (edges[:, :2] != node).all(1)
            x = torch.column_stack([labels, (torch.arange(size) == node) & is_ego])
            subgraphs.append(Data(x=x, edge_index=edges[edge_mask, :2].T, edge_attr=edges[edge_mask, 2]))
        return subgraphs

    def run_step() -> None:
        rows = rng.choice(len(data), config.batch_size)
        bags = [build_bag(row) for row in rows]
        batch = Batch.from_data_list([subgraph for subgraphs in bags for subgraph in subgraphs])
        x = network.embedding.labels(batch.x + network.embedding.offsets)
        for block in network.siamese:
            bonds = block.layer.bond(block.layer.bonds).index_select(0, batch.edge_attr)
            x = x + nn.BatchNorm1d.forward(block.norm, block.layer.mlp(convolution(x, batch.edge_index, bonds))).relu()
        pooled = network.subgraph(global_mean_pool(x, batch.batch).repeat(1, 2))
        output = network.out(global_mean_pool(pooled, torch.repeat_interleave(torch.tensor(list(map(len, bags))))))
        network.compute_supervised_loss(output, network.collate_targets(data.select_rows(rows))).backward()
        trainer.optimiser.step(config.lr)

    return config.batch_size * measure_call_rate(run_step)


def measure_extraction_rate(program: str, subgraph: str, dataset: str) -> float:
    """Return three-hop subgraphs per second, around training triples."""
    data = Triples.from_shards(prepare_shards(DatasetConfig(dataset=dataset, examples="triples")))
    enclosing = subgraph == "enclosing"
    facts = data.get_observed_triples("train")
    queries = np.random.default_rng(0).permutation(facts)[:QUERY_COUNT]
    if program == "graphtune":
        device.configure_worker_process(1)
        graph = KnowledgeGraph(facts, len(data.names), len(data.spec.relations))
        return QUERY_COUNT * measure_call_rate(
            lambda: graph.extract_subgraphs(queries, graph.find_neighbourhoods(queries, 3, enclosing))
        )
    fact_set = frozenset(map(tuple, facts.tolist()))
    return QUERY_COUNT * measure_call_rate(
        lambda: [extract_subgraph_by_bfs(fact_set, tuple(query), 3, enclosing) for query in queries.tolist()]
    )


def extract_subgraph_by_bfs(facts: frozenset[Triple], query: Triple, hops: int, enclosing: bool) -> Collection[Triple]:
    """Return the `facts` within `hops` of `query`, by breadth-first search from each end."""
    adjacency = _build_adjacency_lists(facts)

    def find_neighbourhood(centre: int) -> set[int]:
        reached, frontier = {centre}, {centre}
        for _ in range(hops):
            frontier = {
                neighbour for node in frontier for neighbour, fact in adjacency[node] if fact != query
            } - reached
            reached |= frontier
        return reached

    head_nodes, tail_nodes = find_neighbourhood(query[0]), find_neighbourhood(query[2])
    nodes = (head_nodes & tail_nodes) | {query[0], query[2]} if enclosing else head_nodes | tail_nodes
    return {fact for node in nodes for neighbour, fact in adjacency[node] if neighbour in nodes} - {query}


@cache
def _build_adjacency_lists(facts: frozenset[Triple]) -> dict[int, list[tuple[int, Triple]]]:
    adjacency = defaultdict(list)
    for fact in facts:
        adjacency[fact[0]].append((fact[2], fact))
        adjacency[fact[2]].append((fact[0], fact))
    return adjacency
