"""What a saved model predicts and takes as input, with example files, for its `README.md`.

The examples are synthetic, because a model directory is shared without the training rows.
"""

import csv
import io
import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphtune.datasets.few_shot.data import FewShotSpec
from graphtune.datasets.io.tables import normalize_column_name
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.datasets.triples.data import TRIPLE_FIELDS, TripleSpec
from graphtune.models.pairs.metadata import PairMetadata
from graphtune.models.prediction.saved_model import SavedModel

MAX_LISTED_NAMES = 20
FORMULA_PREFIXES = ("=", "@", "+", "-")


class InputColumn(NamedTuple):
    name: str
    description: str  # Markdown
    example: str


@dataclass(frozen=True)
class ModelUsage:
    """Every text but the examples and the column names is Markdown."""

    prediction: str
    columns: list[InputColumn]
    limits: list[str]
    option_files: dict[str, list[str]] = field(default_factory=dict)  # the lines of each flag's example file
    file_suffix: str = ".csv"  # of the `option_files`

    def build_command(self, trust_code: bool) -> str:
        """Return a shell command that writes the example files in the model directory, and predicts them."""
        header, row = [column.name for column in self.columns], [column.example for column in self.columns]
        files = {"example.csv": _format_csv([header, row])}
        arguments = ["graphtune", "predict", ".", "example.csv", "--out", "example-predictions.csv"]
        for flag, lines in self.option_files.items():
            file_name = f"example-{flag}{self.file_suffix}"
            files[file_name] = lines
            arguments += [f"--{flag}", file_name]
        if trust_code:
            arguments.append("--trust-code")
        writes = [f"printf '%s\\n' {shlex.join(lines)} > {file_name}" for file_name, lines in files.items()]
        return " &&\n".join([*writes, shlex.join(arguments)])


def describe_usage(model: SavedModel[Any]) -> ModelUsage | None:
    """Return None for a family that is not built in, whose input is unknown."""
    metadata = model.metadata
    if isinstance(metadata, PairMetadata):
        return _describe_pair_model(metadata)
    describers: dict[str, Callable[[Any], ModelUsage]] = {
        "adapter": _describe_adapter,
        "rest": _describe_rest,
        "prodigy": _describe_prodigy,
    }
    return describers[metadata.family](metadata.spec) if metadata.family in describers else None


def format_code(text: str) -> str:
    """Return `text` as a Markdown code span on one line, in which no markup or link is interpreted."""
    delimiter = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{delimiter}{padding}{_to_printable(text) or ' '}{padding}{delimiter}"


def _describe_pair_model(metadata: PairMetadata) -> ModelUsage:
    spec = metadata.spec
    item_columns = _list_item_columns(spec)
    columns = [*item_columns, *_generate_fraction_columns(spec), *_generate_condition_columns(metadata)]
    item_noun, node_noun = ("molecules", "atoms") if spec.features.is_molecular else ("graphs", "nodes")
    limits = [
        f"Errors are usually larger for {item_noun} that are unlike those in training. Read the `warning` column."
    ]
    if spec.ordered and not spec.single:
        first_name, (first_size, other_size) = format_code(item_columns[0].name), metadata.largest
        limits.append(f"The order matters: {first_name} cannot be swapped with another column.")
        limits.append(f"Training had up to {first_size:,} {node_noun} in {first_name}, and {other_size:,} elsewhere.")
    else:
        limits.append(f"Training had {item_noun} of up to {max(metadata.largest):,} {node_noun}.")
    if spec.features.is_molecular:
        return ModelUsage(_describe_targets(spec), columns, limits)
    graph = {"num_nodes": 2, "edges": [[0, 1]], "node_features": [[0] * spec.features.values] * 2}
    graph_lines = [json.dumps({"id": column.example, **graph}) for column in item_columns]
    return ModelUsage(_describe_targets(spec), columns, limits, {"graphs": graph_lines}, ".jsonl")


def _describe_targets(spec: PairSpec) -> str:
    names = _format_names(spec.target_names)
    if spec.task == "multiclass":
        return f"The class of {names}, with its probability. The classes are {_format_names(spec.classes)}."
    if spec.task == "binary":
        return f"The probability that a row is positive for {names}."
    sentences = [f"The value of {names}, with a 90% interval where enough held-out rows calibrated one."]
    for name in spec.target_names:
        if unit := spec.get_unit(name):
            sentences.append(f"{format_code(name)} is in {format_code(unit)}.")
    if spec.transform:
        sentences.append(
            f"The model was trained on {_format_names(list(map(spec.format_scored_name, spec.target_names)))}, "
            "and the scores below have that scale. Predictions and intervals are in the table's own units."
        )
    return " ".join(sentences)


def _list_item_columns(spec: PairSpec) -> list[InputColumn]:
    """Return the columns of the molecules, or of the graph ids."""
    names = list(spec.headings[:1] if spec.single else spec.headings)
    if len(set(map(normalize_column_name, names))) < len(names):
        names = list(spec.roles)
    if spec.components:
        component_names = [name for name, _ in spec.components]
        names = [names[0], *component_names] if spec.ordered else component_names
    if not spec.features.is_molecular:
        description = "the `id` of a graph in the `--graphs` file"
        return [InputColumn(name, description, f"graph-{index}") for index, name in enumerate(names)]
    examples = ["Oc1ccccc1", *("C" * carbon_count + "O" for carbon_count in range(len(names) - 1))]
    return [InputColumn(name, "a molecule, as SMILES", smiles) for name, smiles in zip(names, examples, strict=True)]


def _generate_fraction_columns(spec: PairSpec) -> Iterator[InputColumn]:
    total, scale = (100, "in per cent") if spec.per_cent else (1, "from 0 to 1")
    for molecule_name, fraction_name in spec.components:
        if fraction_name:
            description = f"the fraction of {format_code(molecule_name)}, {scale}"
            yield InputColumn(fraction_name, description, f"{total / len(spec.components):.6g}")


def _generate_condition_columns(metadata: PairMetadata) -> Iterator[InputColumn]:
    spec = metadata.spec
    for name, (low, high) in zip(spec.extras, metadata.extra_range, strict=True):
        if name in spec.categories:
            categories = [spec.categories[name][index] for index in metadata.seen_categories[name]]
            yield InputColumn(name, f"a category. Training covered {_format_names(categories)}", categories[0])
        else:
            unit_text = f" in {format_code(unit)}" if (unit := spec.get_unit(name)) else ""
            blank_text = ", or blank" if name in spec.optional_extras else ""
            description = f"a number{unit_text}{blank_text}. Training covered {low:g} to {high:g}"
            yield InputColumn(name, description, f"{(low + high) / 2:g}")


def _describe_adapter(spec: PairSpec) -> ModelUsage:
    limits = ["The model holds its training interactions. `--graphs` adds more, such as those of a new drug."]
    return ModelUsage(_describe_targets(spec), _list_item_columns(spec), limits)


def _describe_rest(spec: TripleSpec) -> ModelUsage:
    relation, entity = spec.relations[0], "an entity of the `--graphs` file"
    return ModelUsage(
        "The probability that a triple holds, given the known triples in the `--graphs` file. "
        "With `?` in one column, the best candidates for it.",
        [
            InputColumn("head", entity, "a"),
            InputColumn("relation", f"one of {_format_names(spec.relations)}", relation),
            InputColumn("tail", entity, "c"),
        ],
        ["Entities may be new. Relations may not."],
        {"graphs": _format_csv([TRIPLE_FIELDS, ["a", relation, "b"], ["b", relation, "c"]])},
    )


def _describe_prodigy(spec: FewShotSpec) -> ModelUsage:
    node = "a node of the graph"
    examples: list[Sequence[str]] = [["node", "label"], ["a", "class 1"], ["b", "class 2"]]
    columns = [InputColumn("node", node, "c")]
    if spec.on_edges:
        examples = [TRIPLE_FIELDS, ["a", "class 1", "b"], ["b", "class 2", "c"]]
        columns = [InputColumn("head", node, "a"), InputColumn("tail", node, "c")]
    links = [TRIPLE_FIELDS, ["a", "link", "b"], ["b", "link", "c"]]
    return ModelUsage(
        f"The class of {'an edge' if spec.on_edges else 'a node'}, among those of the labelled rows in the "
        "`--examples` file, with its probability.",
        columns,
        ["The model holds its training graph, and uses it unless `--graphs` gives another."],
        {"examples": _format_csv(examples), "graphs": _format_csv(links)},
    )


def _format_names(names: Sequence[str]) -> str:
    listed_names = ", ".join(map(format_code, names[:MAX_LISTED_NAMES]))
    omitted_count = len(names) - MAX_LISTED_NAMES
    return f"{listed_names} and {omitted_count:,} more (see `model.json`)" if omitted_count > 0 else listed_names


def _format_csv(rows: Iterable[Sequence[str]]) -> list[str]:
    """Return one line for each of `rows`. A leading space, which `predict` strips, keeps a formula as text."""
    writer = csv.writer(text := io.StringIO())
    for row in rows:
        writer.writerow(f" {cell}" if cell.startswith(FORMULA_PREFIXES) else cell for cell in map(_to_printable, row))
    return text.getvalue().splitlines()


def _to_printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
