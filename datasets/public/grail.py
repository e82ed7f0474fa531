"""GraIL's inductive splits: a graph to train on, and one with other entities to test on."""

import tarfile
from pathlib import Path

import numpy as np

from graphtune.datasets.io.values import TEST, TRAIN, VAL
from graphtune.datasets.triples.build import TripleRows
from graphtune.errors import InputError

# Each file's split, whether it is an edge of the test graph, and whether it is scored.
SPLIT_FILES = {
    "/train.txt": (TRAIN, False, True),
    "/valid.txt": (VAL, False, True),
    "_ind/train.txt": (TEST, True, False),
    "_ind/valid.txt": (TEST, False, False),
    "_ind/test.txt": (TEST, False, True),
}


def read_inductive(paths: list[Path], seed: int, directory_name: str) -> TripleRows:
    try:
        with tarfile.open(paths[0]) as archive:
            members = [archive.extractfile(directory_name + suffix) for suffix in SPLIT_FILES]
            files = [[line.split() for line in file.read().decode().splitlines()] for file in members if file]
    except (KeyError, tarfile.TarError) as error:
        raise InputError(f"{paths[0]} is not GraIL's data: {error}") from error
    split, is_test_edge, is_query = np.repeat(list(SPLIT_FILES.values()), list(map(len, files)), axis=0).T
    texts = [list(column) for column in zip(*(triple for file in files for triple in file), strict=True)]
    return TripleRows(
        texts, np.arange(1, len(split) + 1), [], split=split, is_test_edge=is_test_edge == 1, is_query=is_query == 1
    )
