"""The data graph around each example, sampled and collated into tensors."""

import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from graphtune.datasets.few_shot.data import ContextGraph
from graphtune.datasets.graphs.batches import to_tensor
from graphtune.datasets.graphs.neighbours import NeighbourSampler
from graphtune.datasets.graphs.packed import BoolArray, IntArray, compute_offsets, concatenate_ranges
from graphtune.models.nn.sage import TreeIndex
from graphtune.models.prodigy.config import ProdigyConfig

MAX_WORDS = 512  # of a text


@dataclass(frozen=True)
class WordBags:
    buckets: Tensor  # [words]
    offsets: Tensor  # [texts]: the index of each text's first word


class HashedWords:
    """Texts as bags of hashed words, so that a network needs no vocabulary. Each prefix gives a copy of `texts`."""

    def __init__(self, texts: Sequence[str], prefixes: Sequence[str] = ("",)) -> None:
        word_lists = [re.findall(r"[^\W_]+", text.casefold())[:MAX_WORDS] for text in texts]
        bags = [[zlib.crc32(f"{prefix}{word}".encode()) for word in bag] for prefix in prefixes for bag in word_lists]
        self.hashes = np.array([word for bag in bags for word in bag], np.int64)
        self.sizes = np.array(list(map(len, bags)), np.int64)
        self.offsets = compute_offsets(self.sizes)

    def collate_bags(self, rows: IntArray, bucket_count: int, device: torch.device) -> WordBags:
        sizes = self.sizes[rows]
        buckets = self.hashes[concatenate_ranges(self.offsets[rows], sizes)] % bucket_count
        return WordBags(to_tensor(buckets, device), to_tensor(compute_offsets(sizes)[:-1], device))


class TextGraph:
    """A context graph's neighbour sampler, and the hashed words of its nodes and edge types."""

    def __init__(self, context: ContextGraph) -> None:
        self.neighbours = NeighbourSampler(context.edges, len(context.names), max(len(context.relations), 1))
        self.node_words = HashedWords(context.texts)
        self.edge_type_words = HashedWords(context.relations, (">", "<"))


@dataclass(frozen=True)
class Augmentation:
    """What pre-training removes from the data graphs."""

    rng: np.random.Generator
    hidden_edge_types: BoolArray  # per edge type
    drop_rate: float  # of the nodes
    mask_rate: float  # of the nodes' features

    def sample_edge_mask(self, edge_types: IntArray) -> BoolArray:
        return ~self.hidden_edge_types[edge_types] & (self.rng.random(len(edge_types)) >= self.drop_rate)


@dataclass(frozen=True)
class DataGraphs:
    example_count: int
    trees: TreeIndex
    node_words: WordBags  # of the distinct nodes
    edge_type_words: WordBags
    node_index: Tensor  # [tree nodes]: an index of `node_words`, or their count if the node is masked
    example_index: Tensor | None  # [roots and their neighbours]; None if the examples are nodes


def collate_data_graphs(
    config: ProdigyConfig,
    graph: TextGraph,
    endpoints: IntArray,
    device: torch.device,
    augmentation: Augmentation | None = None,
) -> DataGraphs:
    """Sample the neighbourhoods of `endpoints`, [examples, 1] for nodes or [examples, 2] for edges."""
    roots = endpoints.ravel()
    fan_outs = [config.neighbours] + [math.ceil(config.neighbours / 4)] * (config.layers - 1)
    if augmentation is None:
        trees = graph.neighbours.sample_trees(roots, fan_outs)
    else:
        trees = graph.neighbours.sample_trees(roots, fan_outs, augmentation.rng, augmentation.sample_edge_mask)
    distinct_nodes, node_index = np.unique(trees.node, return_inverse=True)
    if augmentation is not None:
        node_index[augmentation.rng.random(len(node_index)) < augmentation.mask_rate] = len(distinct_nodes)
    example_index = None
    if endpoints.shape[1] == 2:
        root_index = np.r_[: len(roots), trees.parent[: trees.level_ends[1] - len(roots)]]
        example_index = to_tensor(root_index // 2, device)
    return DataGraphs(
        len(endpoints),
        TreeIndex.from_trees(trees, device),
        graph.node_words.collate_bags(distinct_nodes, config.words, device),
        graph.edge_type_words.collate_bags(np.arange(len(graph.edge_type_words.sizes)), config.words, device),
        to_tensor(node_index, device),
        example_index,
    )
