"""A user's own `nn.Module` over PyG batches, as a pair learner (docs/own-network.md)."""

import atexit
import hashlib
import importlib.util
import shutil
import sys
import tempfile
import traceback
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from graphtune.datasets.graphs.batches import to_tensor
from graphtune.datasets.graphs.featuriser import FeatureSpec
from graphtune.datasets.graphs.packed import FloatArray, HashArray, IntArray, PackedGraphs
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.errors import InputError
from graphtune.models.loop import serialize_network
from graphtune.models.nn.layers import build_bond_features
from graphtune.models.nn.pyg import import_torch_geometric
from graphtune.models.pairs.learners.config import UserConfig
from graphtune.models.pairs.learners.network import PairNetwork

if TYPE_CHECKING:
    from torch_geometric.data import Batch

import_torch_geometric()  # before a user's network imports it

DRY_RUN_ROWS = 7  # unlike any usual width, so that a wrong shape cannot pass by chance


@dataclass(frozen=True)
class DataShape:
    """What a network's constructor needs to know of the data."""

    atom_features: int
    bond_features: int
    conditions: int
    outputs: int
    molecules: int


class GraphCollator:
    """PyG batches of any of some graphs, cut from their flat arrays. Labels become one-hot features."""

    def __init__(self, graphs: PackedGraphs, features: FeatureSpec, device: torch.device) -> None:
        self.graphs, self.device = graphs, device
        # Few kinds of atom exist, so their features are rows of a small table.
        _, example, self._atom_type = np.unique(graphs.compute_colours(0)[0], return_index=True, return_inverse=True)
        labels = graphs.labels[example].T
        one_hot = [
            column[:, None] == np.arange(size) for column, size in zip(labels, features.label_sizes, strict=True)
        ]
        self._atom_features = to_tensor(np.hstack([*one_hot, graphs.values[example]], dtype=np.float32), device)
        self._bond_features = to_tensor(build_bond_features(features), device)

    @cached_property
    def hashes(self) -> HashArray:
        return self.graphs.compute_hashes()

    def __call__(self, ids: IntArray) -> "Batch":
        from torch_geometric.data import Batch

        nodes, start, edges = self.graphs.gather_nodes(ids)
        return Batch(
            x=self._atom_features.index_select(0, to_tensor(self._atom_type[nodes], self.device)),
            edge_index=to_tensor(edges[:, :2].T, self.device),
            edge_attr=self._bond_features.index_select(0, to_tensor(edges[:, 2], self.device)),
            batch=to_tensor(np.repeat(np.arange(len(ids)), np.diff(start)), self.device),
            ptr=to_tensor(start, self.device),
        )


class UserBatch(NamedTuple):
    molecules: list["Batch"]  # one per molecule column
    conditions: Tensor


class UserNetwork(PairNetwork[GraphCollator, UserBatch]):
    inference_batch_size = 512

    def __init__(self, config: UserConfig, spec: PairSpec) -> None:
        super().__init__(config, spec)
        features = spec.features
        atom_features = sum(features.label_sizes) + features.values
        conditions = spec.condition_count + len(spec.components)
        self.shape = DataShape(
            atom_features, sum(features.edge_sizes), conditions, spec.output_count, len(spec.molecule_names)
        )
        self.network = _load_network_class(config)(self.shape, **config.keywords)
        if not isinstance(self.network, nn.Module):
            raise TypeError("the class must be a torch.nn.Module")

    def prepare_inputs(self, graphs: PackedGraphs) -> GraphCollator:
        return GraphCollator(graphs, self.spec.features, self.device)

    def collate_batch(self, inputs: GraphCollator, pairs: Pairs) -> UserBatch:
        members, conditions = pairs.members, self.standardise_values(pairs.conditions, self.extra_scale)
        if mixture := pairs.mixture:
            # Ordering by fraction makes the way a mixture is written irrelevant. Padding repeats the first.
            order = np.lexsort((inputs.hashes[mixture.components], -mixture.fractions), axis=1)
            components, fractions = (np.take_along_axis(x, order, 1) for x in (mixture.components, mixture.fractions))
            components = np.where(fractions > 0, components, components[:, :1])
            members = np.column_stack([members[:, : -fractions.shape[1]], components])
            conditions = torch.cat([conditions, to_tensor(fractions, self.device).to(conditions.dtype)], 1)
        return UserBatch([inputs(ids) for ids in members.T], conditions)

    def forward(self, batch: UserBatch) -> Tensor:
        output, expected = self.network(*batch), (len(batch.conditions), self.shape.outputs)
        if not isinstance(output, Tensor) or output.shape != expected:
            actual = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ValueError(f"forward must return [rows, shape.outputs], here {list(expected)}, and returned {actual}")
        return output

    def predict_from_inputs(self, inputs: GraphCollator, pairs: Pairs) -> FloatArray:
        """An unordered pair gets the mean over both orders."""
        output = super().predict_from_inputs(inputs, pairs)
        if self.spec.ordered or self.spec.single or pairs.mixture:
            return output
        return (
            output + super().predict_from_inputs(inputs, replace(pairs, first=pairs.second, second=pairs.first))
        ) / 2


def check_user_network(config: UserConfig, pairs: Pairs) -> None:
    """Train on a few rows, save, load and predict. Any error becomes one message with the user's own line."""
    rows = pairs.select_rows(pairs.get_split_indices("train")[:DRY_RUN_ROWS])
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            network = UserNetwork(config, pairs.spec)
            output = network(network.collate_batch(network.prepare_inputs(pairs.graphs), rows))
            network.compute_supervised_loss(output, network.collate_targets(rows)).backward()
            UserNetwork.load(config, pairs.spec, serialize_network(network)).predict_outputs(rows)
    except Exception as error:
        raise InputError(f"{config.model} fails on a trial batch{_format_user_error(config, error)}") from error


def _format_user_error(config: UserConfig, error: Exception) -> str:
    module = config.model.partition(":")[0]
    file = config.file_name or getattr(sys.modules.get(module), "__file__", None) or module
    frames = [(frame.filename, frame.lineno, frame.line) for frame in traceback.extract_tb(error.__traceback__)]
    problem = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno, (error.text or "").strip()))
        problem = f"SyntaxError: {error.msg}"
    user_frames = [(number, line) for name, number, line in frames if Path(name).name == Path(file).name]
    return f" at line {user_frames[-1][0]}: {user_frames[-1][1]}\n{problem}" if user_frames else f": {problem}"


def _load_network_class(config: UserConfig) -> Any:
    if config.file_name is None:
        return resolve_name(config.model)
    module, name = _import_source(config.file_name, config.source), config.model.partition(":")[2]
    if not hasattr(module, name):
        raise AttributeError(f"{config.file_name} defines no {name}")
    return getattr(module, name)


@cache
def _import_source(file: str, source: str) -> ModuleType:
    """Run a source from a real file, which tracebacks and PyG's layers read."""
    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    (path := Path(directory, file)).write_text(source, encoding="utf-8")
    name = f"graphtune_network_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
