"""Large graphs whose edges or nodes have classes."""

import json
from pathlib import Path

import numpy as np

from graphtune.datasets.few_shot.build import FewShotRows, read_links
from graphtune.datasets.io.text import open_text
from graphtune.datasets.triples.data import TRIPLE_FIELDS
from graphtune.errors import InputError


def read_fb15k237(paths: list[Path], seed: int) -> FewShotRows:
    """All three of its files as one graph, since here it is relations that are held out."""
    heads, labels, tails = map(
        list, zip(*(cells for path in paths[:3] for cells in _read_tab_separated(path, 3)), strict=True)
    )
    texts = {cells[0]: cells[1] for cells in _read_tab_separated(paths[3], 2)}
    return FewShotRows(
        endpoints=[heads, tails],
        labels=labels,
        row_numbers=np.arange(len(heads)) + 1,
        column_names=TRIPLE_FIELDS,
        texts=texts,
    )


def read_citations(paths: list[Path], seed: int) -> FewShotRows:
    try:
        papers = [json.loads(line) for line in open_text(paths[0]) if line.strip()]
        labelled = [paper for paper in papers if paper["label"] is not None]
        texts = {str(paper["id"]): " ".join(map(str, paper["words"] or ())) for paper in papers}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{paths[0]} needs a JSON object a line with id, label and words: {error}") from error
    return FewShotRows(
        endpoints=[[str(paper["id"]) for paper in labelled]],
        labels=[str(paper["label"]) for paper in labelled],
        row_numbers=np.arange(len(labelled)) + 1,
        column_names=("node", "label"),
        texts=texts,
        links=read_links(paths[1]),
    )


def _read_tab_separated(path: Path, width: int) -> list[list[str]]:
    rows = [line.strip().split("\t") for line in open_text(path) if line.strip()]
    if not rows or any(len(cells) != width for cells in rows):
        raise InputError(f"{path} is not the published file: each line needs {width} cells between tabs")
    return rows
