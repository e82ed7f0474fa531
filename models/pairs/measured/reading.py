"""Reading a `--measured` table. Any invalid row is an error, since one wrong value shifts many predictions."""

from pathlib import Path

import numpy as np

from graphtune.datasets.graphs.packed import BoolArray, FloatArray, HashArray, IntArray
from graphtune.datasets.io import columns
from graphtune.datasets.io.tables import Table
from graphtune.datasets.io.true_values import read_target_column
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.errors import InputError, quote_text
from graphtune.models.pairs.measured.correction import Correction, Observations
from graphtune.models.pairs.measured.keys import RowKeys, hash_cells, search_hashes
from graphtune.models.pairs.measured.measurements import Measurements
from graphtune.models.pairs.measured.offsets import Design
from graphtune.models.pairs.metadata import TRAINED_INPUTS_KEY
from graphtune.models.pairs.predictor import PairPredictor
from graphtune.models.pairs.tables import parse_pair_table
from graphtune.models.prediction.predictor import NOT_FINITE_ERROR

MAX_MEASUREMENTS = 20_000  # values that the model did not train on, over all targets
OUTLIER_DEVIATIONS = 8.0


def read_measurements(predictor: PairPredictor, path: Path) -> Measurements:
    """A row with no value is skipped. So is one that the model trained on, whose residual is not out of sample."""
    ensemble, spec = predictor.ensemble, predictor.spec
    try:
        table, mapping, chunks = parse_pair_table(predictor, path, (None, None), None)
    except InputError as error:
        raise InputError(f"--measured (to which --first, --second and --sheet do not apply): {error}") from error
    row_numbers = np.array([number for number, _ in table.rows], np.int64)
    values, censoring = _read_targets(table, spec, row_numbers)
    target_indices = np.arange(values.shape[1])
    column_names = [f"column {quote_text(table.header[column])}" for column in mapping.molecules]
    parts: dict[int, list[tuple[Observations, IntArray]]] = {}  # by target, with the indices of the rows
    listed_inputs: list[HashArray] = [np.zeros(0, np.uint64)]
    listed_systems, offset, new_count = list(listed_inputs), 0, 0
    for _, inputs in chunks:
        has_value = ~np.isnan(values[offset : offset + len(inputs)]).all(1)
        for pairs in predictor.iterate_valid_pairs(inputs, column_names):
            keys, rows = RowKeys.from_pairs(pairs), offset + pairs.row
            is_listed, cells = ~np.isnan(values[rows]), hash_cells(keys.inputs[:, None], target_indices)
            listed_inputs.append(cells[is_listed])
            listed_systems.append(hash_cells(keys.system[:, None], target_indices)[is_listed])
            is_new = is_listed & ~search_hashes(ensemble.training_hashes[TRAINED_INPUTS_KEY], cells)[1]
            if (new_count := new_count + int(is_new.sum())) > MAX_MEASUREMENTS:
                raise InputError(
                    f"{table.name} has more new values than the limit of {MAX_MEASUREMENTS:,}. "
                    "Add them to the training table, and search again with --init"
                )
            if not len(selected := np.flatnonzero(is_new.any(1))):
                continue
            pairs, rows, is_new = pairs.select_rows(selected), rows[selected], is_new[selected]
            output = ensemble.predict_outputs(pairs).blend.output.reshape(len(pairs), -1)
            for row in pairs.row[~np.isfinite(output).all(1)]:
                inputs.errors[row] = NOT_FINITE_ERROR
            build_design = ensemble.create_design_builder(pairs)
            for index in np.flatnonzero(is_new.any(0)).tolist():
                mask = is_new[:, index]
                observations = Observations(
                    build_design(index).select_rows(mask),
                    output[mask, index] + ensemble.metadata.logit_shift,
                    values[rows[mask], index],
                    censoring[rows[mask], index],
                )
                parts.setdefault(index, []).append((observations, rows[mask]))
        for row in np.flatnonzero(has_value):
            if inputs.errors[row]:
                raise InputError(f"{table.name} row {row_numbers[offset + row]}: {inputs.errors[row]}")
        offset += len(inputs)

    corrections, outlier_rows, has_offsets = {}, [], False
    for index, target_parts in parts.items():
        designs, *arrays = zip(*(observations for observations, _ in target_parts), strict=True)
        observations = Observations(Design.from_parts(designs), *map(np.concatenate, arrays))
        corrections[index] = Correction(ensemble.metadata.offset_models[index], observations, spec.task == "binary")
        has_offsets |= bool(observations.design.loadings[:, :-1].any())
        if spec.task == "regression":
            rows = np.concatenate([part_rows for _, part_rows in target_parts])
            outlier_rows += row_numbers[rows[_find_outliers(observations)]].tolist()
    notes = _describe_measurements(table.name, values, new_count, sorted(set(outlier_rows)))
    if new_count and not has_offsets and not spec.single:
        notes.append("Held-out rows showed no offset for such molecules, so their other partners are not corrected.")
    return Measurements(
        corrections, np.unique(np.concatenate(listed_inputs)), np.unique(np.concatenate(listed_systems)), notes
    )


def _read_targets(table: Table, spec: PairSpec, row_numbers: IntArray) -> tuple[FloatArray, IntArray]:
    """Return the [rows, targets] values on the model's scale, and their censoring. One target's column is enough."""
    values = np.full((len(row_numbers), len(spec.target_names)), np.nan)
    censoring = np.zeros(values.shape, np.int64)
    aliases = [] if spec.targets else ["target"]
    target_columns = [columns.find_column(table, [name, *aliases]) for name in spec.target_names]
    if all(column is None for column in target_columns):
        raise InputError(
            f"{table.name} has no column {' or '.join(map(quote_text, spec.target_names))} for the measured values. "
            f"It has {columns.format_column_names(table)}"
        )
    for index, (name, column) in enumerate(zip(spec.target_names, target_columns, strict=True)):
        if column is not None:
            values[:, index], censoring[:, index], errors = read_target_column(
                table, column, spec.task, (), spec.get_unit(name), spec.transform
            )
            for row, error in errors.items():
                raise InputError(f"{table.format_location(row_numbers[row], column)}: {error}")
    return values, censoring


def _find_outliers(observations: Observations) -> BoolArray:
    design, output, values, censoring = observations
    residuals = np.where(censoring == 0, np.abs(values - output), censoring * (values - output))
    return np.asarray(residuals > OUTLIER_DEVIATIONS * np.sqrt(design.variance))


def _describe_measurements(table_name: str, values: FloatArray, new_count: int, outlier_rows: list[int]) -> list[str]:
    notes = [f"Measurements used from {table_name}: {new_count:,}."]
    if trained_count := int((~np.isnan(values)).sum()) - new_count:
        notes.append(f"Skipped because the model trained on the same inputs: {trained_count:,}.")
    if blank_count := int(np.isnan(values).all(1).sum()):
        notes.append(f"Rows with no value: {blank_count:,}.")
    notes = [" ".join(notes)]
    if outlier_rows:
        notes.append(
            f"Rows over {OUTLIER_DEVIATIONS:g} standard deviations from their prediction: {len(outlier_rows):,}, "
            f"from {table_name} row {outlier_rows[0]} on. They are used, so check their values and units."
        )
    return notes
