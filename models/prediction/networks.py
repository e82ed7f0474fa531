"""Saved models that are the mean of torch networks, with a safetensors file for each."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from torch import nn

from graphtune.datasets.graphs.packed import FloatArray, IntArray
from graphtune.models.device import get_inference_device
from graphtune.models.prediction.saved_model import ModelMetadata, SavedModel, get_weights_file_name

GRAPH_FILE = "graph.safetensors"


class NetworkMetadata[Config, Spec](ModelMetadata):
    configs: list[Config]  # one per network
    spec: Spec


class NetworkModel[Metadata: NetworkMetadata[Any, Any], Network: nn.Module](SavedModel[Metadata]):
    """`Family.save_model` and `Family.score_test_split` work for any subclass.

    Each `data` parameter is an instance of the family's `data_class`.
    """

    @abstractmethod
    def build_network(self, config: Any) -> Network:
        """Return an untrained network for `self.metadata`."""

    @staticmethod
    @abstractmethod
    def score_split(networks: Sequence[Network], data: Any, split: str) -> dict[str, float]: ...

    @staticmethod
    @abstractmethod
    def fit_calibration(networks: Sequence[Network], data: Any) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the family's metadata fields and extra files, fitted on the training and validation data."""

    def score_ensemble(self, data: Any) -> dict[str, float]:
        """Return the validation scores, or nothing for a single network, whose trial has recorded them."""
        return self.score_split(self.networks, data, "val") if len(self.networks) > 1 else {}

    def load_files(self, files: Mapping[str, bytes]) -> None:
        self.networks = read_networks(files, map(self.build_network, self.metadata.configs))


def fit_temperature_field(logits: FloatArray, labels: FloatArray) -> dict[str, Any]:
    """Return the `temperature` metadata field that calibrates [rows, classes] `logits`."""
    from graphtune.models.evaluation.calibration import fit_temperature  # prediction does not need scipy.optimize

    return {"temperature": fit_temperature(logits, labels)}


def build_graph_file(edges: IntArray) -> dict[str, bytes]:
    return {GRAPH_FILE: safetensors.numpy.save({"edges": np.ascontiguousarray(edges)})}


def read_graph_edges(files: Mapping[str, bytes]) -> IntArray:
    return safetensors.numpy.load(files[GRAPH_FILE])["edges"]


def build_weight_files(weights: Iterable[bytes]) -> dict[str, bytes]:
    return {get_weights_file_name(index): content for index, content in enumerate(weights)}


def read_networks[Network: nn.Module](files: Mapping[str, bytes], untrained: Iterable[Network]) -> list[Network]:
    """Load each network's weights. If `untrained` is lazy, the global random state is unchanged."""
    with torch.random.fork_rng(devices=[]):
        return [load_weights(network, files[get_weights_file_name(index)]) for index, network in enumerate(untrained)]


def load_weights[Network: nn.Module](network: Network, weights: bytes) -> Network:
    """Return `network` with `weights`, in evaluation mode on the inference device."""
    network.load_state_dict(safetensors.torch.load(weights))
    return network.to(get_inference_device()).eval()
