"""The interface that converts table cells to graphs: SMILES and solvent names, or ids in a graph file."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from pydantic import BaseModel, Field

from graphtune.datasets.graphs.packed import Graph
from graphtune.errors import InputError

# Of the atom and bond labels, the descriptors and the hashes of atom environments. Version 2 has CIP stereo labels.
# Version 3 uses RDKit's legacy ring finding, since the default finds exponentially many rings in some macrocycles,
# and bounds the time of aromaticity perception (aromaticity.py).
FEATURISER_VERSION = 3


class FeatureSpec(BaseModel, frozen=True):
    """The dimensions of the graph features, which determine a network's input layer."""

    label_sizes: tuple[int, ...]  # how many values each categorical node feature takes
    values: int  # how many numeric node features follow
    edge_sizes: tuple[int, ...]  # an edge's kind is a flat index into this shape
    node_labels: tuple[str, ...] | None = None  # the labels of a graph file; None for molecules
    descriptors: int = 0  # how many numbers describe a whole graph
    version: int = Field(default=1, le=FEATURISER_VERSION)
    rdkit_version: str | None = None  # that featurised the molecules; None for graph files and up to release 0.3.0
    probe_checksum: str | None = None  # of the features that `rdkit_version` gives `molecules.PROBE_SMILES`

    @property
    def is_molecular(self) -> bool:
        return self.node_labels is None


class Featuriser(Protocol):
    """Converts a cell's text to a graph."""

    @property
    def features(self) -> FeatureSpec: ...

    def is_identifier(self, text: str) -> bool:
        """Return whether `text` is a valid SMILES or graph id. A solvent name is neither."""

    def canonicalise_name(self, text: str) -> str:
        """Return the same name for all spellings of `text`. Raise `InputError` if it is invalid."""

    def try_build_graphs(self, texts: Sequence[str]) -> list[Graph | InputError]:
        """Return the graph or the `InputError` of each of `texts`."""


def try_each[T](convert: Callable[[str], T], texts: Iterable[str]) -> list[T | InputError]:
    """Return the result of `convert`, or the `InputError` that it raises, for each of `texts`."""
    results: list[T | InputError] = []
    for text in texts:
        try:
            results.append(convert(text))
        except InputError as error:
            results.append(error)
    return results
