"""Prediction from rows of text. An invalid row gets an error message, and the other rows are still predicted."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from graphtune.datasets.config import Task
from graphtune.datasets.graphs.packed import FloatArray
from graphtune.datasets.io.tables import Table
from graphtune.errors import InputError
from graphtune.models.evaluation.metrics import compute_probabilities
from graphtune.models.prediction.tables import Columns, PredictedTable, iterate_chunks, iterate_input_chunks

NOT_FINITE_ERROR = "the prediction is not a finite number; look for an input far outside the range of the training data"


class RowPredictor(ABC):
    """A model bound to what it predicts with, such as a graph or labelled examples."""

    output_columns: Sequence[str]

    @abstractmethod
    def parse_row(self, row: list[str]) -> Any:
        """Return an item for `predict_parsed_rows`. Raise `InputError` if `row` is invalid."""

    @abstractmethod
    def predict_parsed_rows(self, rows: list[Any]) -> Columns:
        """Return the output columns for `rows`, which is not empty. An omitted column is filled with None."""

    def predict_chunk(self, rows: list[list[str]], known_errors: Sequence[str] = ()) -> Columns:
        errors = list(known_errors) or [""] * len(rows)
        parsed = []
        for index, row in enumerate(rows):
            try:
                if not errors[index]:
                    parsed.append(self.parse_row(row))
            except InputError as error:
                errors[index] = str(error)
        return scatter_predictions(self.predict_parsed_rows(parsed) if parsed else {}, errors, self.output_columns)

    def predict_rows(self, rows: list[list[str]]) -> Columns:
        chunks = [self.predict_chunk(chunk) for chunk in iterate_chunks(rows)]
        return {name: [value for chunk in chunks for value in chunk[name]] for name in self.output_columns}

    def predict_table(self, table: Table, input_columns: Sequence[int]) -> PredictedTable:
        chunks = iterate_input_chunks(table, input_columns)
        return table, ((chunk.rows, self.predict_chunk(chunk.inputs, chunk.errors)) for chunk in chunks)


def scatter_predictions(predictions: Columns, errors: Sequence[str], columns: Sequence[str]) -> Columns:
    """Expand `predictions`, which covers the rows with no error, to all rows. A non-finite value becomes an error."""
    output: Columns = {name: [None] * len(errors) for name in columns} | {"error": list(errors)}
    valid_rows = [row for row, error in enumerate(errors) if not error]
    for row, *values in zip(valid_rows, *predictions.values(), strict=True):
        if any(isinstance(value, float) and not math.isfinite(value) for value in values):
            output["error"][row] = NOT_FINITE_ERROR
        else:
            for name, value in zip(predictions, values, strict=True):
                output[name][row] = value
    return output


def to_prediction_columns(
    task: Task,
    output: FloatArray,
    *,
    margin: float | FloatArray | None = None,
    temperature: float = 1,
    classes: Sequence[str] = (),
) -> Columns:
    """Convert one target's `output` to values with intervals, probabilities, or classes with probabilities."""
    if task == "regression":
        interval = {} if margin is None else {"lower": (output - margin).tolist(), "upper": (output + margin).tolist()}
        return {"prediction": output.tolist(), **interval}
    probabilities = compute_probabilities(output, temperature)
    if task == "binary":
        return {"prediction": probabilities[:, 1].tolist()}
    return {
        "prediction": [classes[code] for code in probabilities.argmax(1)],
        "probability": probabilities.max(1).tolist(),
    }
