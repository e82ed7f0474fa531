"""The files of a set of pre-trained weights. Importing this loads neither torch nor RDKit."""

from functools import cache
from pathlib import Path
from typing import Any

import safetensors.numpy
from pydantic import BaseModel

from graphtune.datasets.graphs.packed import HashArray
from graphtune.errors import InputError, quote_text
from graphtune.storage import read_json

FORMAT_VERSION = 1
METADATA_FILE = "weights.json"
MOLECULES_FILE = "molecules.safetensors"  # "hashes": the sorted graph hashes of the pre-training molecules
PROBES_KEY = "probe_descriptors"  # in the descriptor network's file: [2, probes, descriptors], solutes then solvents


class WeightsMetadata(BaseModel, frozen=True):
    credit: str
    row_count: int
    featuriser_version: int
    settings: dict[str, dict[str, Any]]  # of each learner's pre-training


def get_weights_directory(name: str) -> Path:
    """`name` is that of the shipped weights, such as "solvation-1", or the absolute path of a directory."""
    directory = Path(__file__).parent / name
    if not (directory / METADATA_FILE).is_file():
        raise InputError(f"there are no pre-trained weights {quote_text(name)}. Add --no-pretrained to use none")
    return directory


@cache
def read_weights_metadata(name: str) -> WeightsMetadata:
    return WeightsMetadata(**read_json(get_weights_directory(name) / METADATA_FILE, FORMAT_VERSION))


@cache
def read_molecule_hashes(name: str) -> HashArray:
    return safetensors.numpy.load_file(get_weights_directory(name) / MOLECULES_FILE)["hashes"]


def read_weights(name: str, learner: str) -> bytes:
    return (get_weights_directory(name) / f"{learner}.safetensors").read_bytes()
