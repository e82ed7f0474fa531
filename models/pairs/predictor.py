"""Calibrated predictions for rows of text. An invalid row gets an error message, and the others are predicted."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import numpy as np

from graphtune.datasets.graphs.featuriser import Featuriser
from graphtune.datasets.graphs.featurising import try_featurise_texts
from graphtune.datasets.graphs.packed import BoolArray, Graph, IntArray, PackedGraphs
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.prediction_input import PredictionInput
from graphtune.errors import InputError
from graphtune.models.pairs.ensemble import (
    Ensemble,
    EnsembleOutputs,
    get_novelty_columns,
    get_output_columns,
    join_messages,
)
from graphtune.models.pairs.measured.measurements import Measurements
from graphtune.models.prediction.predictor import scatter_predictions
from graphtune.models.prediction.tables import Columns

MAX_CACHED_ATOMS = 6_000_000  # in the graph cache, which persists between chunks of rows
MAX_BATCH_ATOMS = 500_000
SELF_PAIR_ERROR = "the two molecules are the same, and training had no such pair"

type FeaturisedTexts = Iterable[tuple[str, Graph | InputError]]
type ColumnBuilder = Callable[[Pairs, EnsembleOutputs], list[Any]]


class PairPredictor:
    """Featurises each distinct molecule once, however many chunks of rows it comes in."""

    def __init__(self, ensemble: Ensemble, items: Featuriser, measurements: Measurements | None = None) -> None:
        self.measurements = measurements
        self.column_builders: dict[str, ColumnBuilder] = {}  # further columns, for `score` and `--suggest`
        self.ensemble, self.spec, self.items = ensemble, ensemble.metadata.spec, items
        self._graph_cache: dict[str, Graph] = {}
        self._error_cache: dict[str, str] = {}
        self._cached_atom_count = 0  # an invalid text counts one per character

    @property
    def output_columns(self) -> list[str]:
        return get_output_columns(self.ensemble.metadata)

    def predict(self, inputs: PredictionInput) -> Columns:
        """Return `output_columns`, the columns of `get_novelty_columns`, and those of `column_builders`.

        A row with a message in `inputs.errors` is not predicted.
        """
        ((_, columns),) = self.predict_chunks([(None, inputs)])
        return columns

    def predict_chunks[Key](self, chunks: Iterable[tuple[Key, PredictionInput]]) -> Iterator[tuple[Key, Columns]]:
        """Yield each chunk's key and the result of `predict`. The next chunk is featurised meanwhile."""
        pending_results: FeaturisedTexts = ()
        for current, upcoming in pairwise(chain([None], chunks, [None])):
            if self._cached_atom_count > MAX_CACHED_ATOMS:
                self._graph_cache, self._error_cache, self._cached_atom_count = {}, {}, 0
            self._cache_results(pending_results)
            if upcoming:
                pending_results = self._start_featurising(upcoming[1])
            if current:
                yield current[0], self._predict_chunk(current[1])

    def _predict_chunk(self, inputs: PredictionInput) -> Columns:
        inputs, columns = replace(inputs, errors=list(inputs.errors)), Columns()
        for pairs in self.iterate_valid_pairs(inputs):
            pairs = self._drop_self_pairs(pairs, inputs.errors)
            if not len(pairs):
                continue
            distinct_pairs, distinct_index = _deduplicate_pairs(pairs)
            outputs = self._predict_corrected_outputs(distinct_pairs)
            distinct_columns = self.ensemble.to_columns(outputs)
            distinct_columns |= {name: build(distinct_pairs, outputs) for name, build in self.column_builders.items()}
            for name, column in distinct_columns.items():
                columns.setdefault(name, []).extend(column[index] for index in distinct_index.tolist())
            warnings = self.ensemble.build_warnings(pairs, outputs.target_calibration_level[distinct_index])
            columns.setdefault("warning", []).extend(warnings)
        column_names = [*self.output_columns, *get_novelty_columns(self.ensemble.metadata), *self.column_builders]
        predictions = scatter_predictions(columns, inputs.errors, column_names)
        return predictions | {"warning": [warning or "" for warning in predictions["warning"]]}

    def _predict_corrected_outputs(self, pairs: Pairs) -> EnsembleOutputs:
        outputs = self.ensemble.predict_outputs(pairs)
        if self.measurements is None:
            return outputs
        build_design, logit_shift = self.ensemble.create_design_builder(pairs), self.ensemble.metadata.logit_shift
        return outputs._replace(blend=self.measurements.correct_blend(pairs, outputs.blend, build_design, logit_shift))

    def iterate_valid_pairs(self, inputs: PredictionInput, column_names: Sequence[str] = ()) -> Iterator[Pairs]:
        """Yield the valid rows in order, in batches of bounded size. Set `inputs.errors` for the others.

        `column_names` replaces `spec.molecule_names` in those errors.
        """
        self._cache_results(self._start_featurising(inputs))
        texts, is_used = _get_molecule_cells(inputs)
        errors, molecule_errors = inputs.errors, self._error_cache
        for name, column, is_cell_used in zip(
            column_names or self.spec.molecule_names, texts.T, is_used.T, strict=True
        ):
            for row, text in enumerate(column if molecule_errors else ()):
                if text in molecule_errors and is_cell_used[row]:
                    errors[row] = join_messages(errors[row], f"{name}: {molecule_errors[text]}")
        # A component with fraction 0 is dropped later, so any molecule of its row can replace it.
        texts = np.where(is_used, texts, np.take_along_axis(texts, is_used.argmax(1)[:, None], 1))
        for rows in self._split_into_batches(texts, np.flatnonzero([not error for error in errors])):
            names = sorted(set(texts[rows].ravel()))
            # Two spellings of one component must have their fractions summed.
            identities = names if inputs.fractions is None else list(map(self.items.canonicalise_name, names))
            index_by_identity = {identity: index for index, identity in enumerate(identities)}
            index_by_name = {
                name: index_by_identity[identity] for name, identity in zip(names, identities, strict=True)
            }
            members = np.array([index_by_name[text] for text in texts[rows].ravel()]).reshape(len(rows), -1)
            graphs, fractions = PackedGraphs.from_graphs([self._graph_cache[name] for name in names]), inputs.fractions
            yield Pairs.from_unlabelled(
                self.spec,
                graphs.with_cached_colours(),
                names,
                members,
                fractions if fractions is None else fractions[rows],
                inputs.extra[rows],
                rows,
            )

    def _drop_self_pairs(self, pairs: Pairs, errors: list[str]) -> Pairs:
        if self.spec.task == "regression" or not self.spec.features.is_molecular or self.ensemble.metadata.self_pairs:
            return pairs
        hashes = pairs.graphs.compute_hashes()
        is_self_pair = hashes[pairs.first] == hashes[pairs.second]
        for row in pairs.row[is_self_pair]:
            errors[row] = SELF_PAIR_ERROR
        return pairs.select_rows(np.flatnonzero(~is_self_pair))

    def _start_featurising(self, inputs: PredictionInput) -> FeaturisedTexts:
        """Return the results for the molecules of `inputs` that are not cached. Reading them may block."""
        texts, is_used = _get_molecule_cells(inputs)
        uncached_texts = list(set(texts[is_used]).difference(self._graph_cache).difference(self._error_cache))
        return zip(uncached_texts, try_featurise_texts(self.items, uncached_texts), strict=True)

    def _cache_results(self, results: FeaturisedTexts) -> None:
        for text, result in results:
            if isinstance(result, InputError):
                self._error_cache[text] = str(result)
                self._cached_atom_count += len(text)
            else:
                self._graph_cache[text] = result
                self._cached_atom_count += len(result.labels)

    def _split_into_batches(self, texts: np.ndarray, rows: IntArray) -> Iterator[IntArray]:
        if sum(len(self._graph_cache[text].labels) for text in set(texts[rows].ravel())) > MAX_BATCH_ATOMS:
            for half in np.array_split(rows, 2):
                yield from self._split_into_batches(texts, half)
        elif len(rows):
            yield rows


def _get_molecule_cells(inputs: PredictionInput) -> tuple[np.ndarray, BoolArray]:
    """Return the [rows, molecules] texts, and whether each is used. A component with fraction 0 is not."""
    texts = np.array(inputs.molecules, object).reshape(len(inputs.molecules), len(inputs)).T
    is_used = np.ones(texts.shape, bool)
    if inputs.fractions is not None:
        is_used[:, -inputs.fractions.shape[1] :] = inputs.fractions > 0
    return texts, is_used


def _deduplicate_pairs(pairs: Pairs) -> tuple[Pairs, IntArray]:
    """Return the distinct rows and each row's index into them, so both orders of an unordered pair predict the same."""
    if pairs.mixture:
        return pairs, np.arange(len(pairs))
    members = pairs.members if pairs.spec.ordered else np.sort(pairs.members)
    _, rows, distinct_index = np.unique(
        np.column_stack([members, pairs.extra]), axis=0, return_index=True, return_inverse=True
    )
    return replace(pairs, first=members[:, 0], second=members[:, -1]).select_rows(rows), distinct_index
