"""`screen`: predictions for all pairs of two lists, of which `--top` or `--suggest` keeps a few in bounded memory."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from graphtune.datasets.io.lists import MAX_LIST_LENGTH, read_smiles_list
from graphtune.datasets.io.output import deduplicate_column_names
from graphtune.datasets.io.tables import format_cell, normalize_column_name
from graphtune.datasets.pairs.data import Pairs
from graphtune.datasets.pairs.spec import PairSpec
from graphtune.errors import InputError, make_unknown_name_error, quote_text
from graphtune.models.pairs.ensemble import EnsembleOutputs, get_numeric_columns
from graphtune.models.pairs.measured.keys import hash_cells, search_hashes
from graphtune.models.pairs.measured.suggestion import MAX_BATCH_SIZE, Candidate, CandidatePool, build_candidates
from graphtune.models.pairs.metadata import MEASURED_SYSTEMS_KEY
from graphtune.models.pairs.predictor import PairPredictor
from graphtune.models.prediction.sweeps import ConditionSweep
from graphtune.models.prediction.tables import FilePath, count_row_statuses, iterate_chunks

MoleculeList = FilePath | Iterable[Any]  # a .smi file, or SMILES and RDKit molecules
Side = Literal["first", "second"]
OutputRow = list[Any]

CANDIDATE_COLUMN = "candidate"  # a `Candidate`, or None if the row failed or was measured


@dataclass(frozen=True)
class Selection:
    """Which rows to keep. Each field is the flag of the same name."""

    top: int | None = None
    per: Side | None = None
    suggest: int | None = None
    lowest: bool = False
    target: str | None = None

    def __post_init__(self) -> None:
        if self.top is not None and self.top < 1:
            raise InputError(f"--top must be at least 1, got {self.top}")
        if self.suggest is not None and not 1 <= self.suggest <= MAX_BATCH_SIZE:
            raise InputError(f"--suggest must be between 1 and {MAX_BATCH_SIZE:,}, got {self.suggest}")
        if self.per not in (None, *get_args(Side)):
            raise make_unknown_name_error("--per list", str(self.per), get_args(Side))
        if self.top and self.suggest:
            raise InputError("give --top or --suggest, not both")
        if self.per and not self.top:
            raise InputError(f"--per {self.per} needs --top K, the number of rows to keep for each molecule")

    def get_target_index(self, spec: PairSpec) -> int:
        """Return the index of the target that ranks the rows."""
        names = spec.target_names
        if self.target is None and not (spec.targets and (self.top or self.suggest)):
            return 0
        key = normalize_column_name(self.target or "")
        matching_names = [name for name in names if name == self.target] or [
            name for name in names if normalize_column_name(name) == key
        ]
        if self.target is None or len(matching_names) != 1:
            flag = "--suggest" if self.suggest else "--top"
            raise InputError(f"{flag} ranks by one target. Give --target, from {', '.join(map(quote_text, names))}")
        return names.index(matching_names[0])


class ScreenedTable(NamedTuple):
    header: list[str]
    rows: Iterable[OutputRow]
    numeric: set[int]  # indices into `header`
    counts: Counter[str]  # complete once `rows` is exhausted


class _Entry(NamedTuple):
    smiles: str
    name: str
    list_index: int


class _ScreenedRow(NamedTuple):
    cells: OutputRow
    first_index: int
    second_index: int
    candidate: Candidate | None


def screen_pairs(
    predictor: PairPredictor, lists: tuple[MoleculeList, MoleculeList], sweep: ConditionSweep, selection: Selection
) -> ScreenedTable:
    spec, output_columns = predictor.spec, predictor.output_columns
    target_index = selection.get_target_index(spec)
    firsts, seconds = map(_read_molecule_list, lists)
    has_names = any(entry.name for entry in (*firsts, *seconds))
    header = ["first", "second", *(("first_name", "second_name") if has_names else ())]
    numeric = {
        i for i, value in enumerate(sweep.get_output_values(sweep.points[0]), len(header)) if isinstance(value, float)
    }
    header += deduplicate_column_names(sweep.swept_names, [*header, *output_columns])
    header += output_columns
    numeric |= set(map(header.index, get_numeric_columns(predictor.ensemble.metadata)))
    counts: Counter[str] = Counter()
    if selection.suggest:
        predictor.column_builders[CANDIDATE_COLUMN] = partial(_build_candidates, predictor, target_index)

    def iterate_rows() -> Iterator[_ScreenedRow]:
        chunks = (
            (chunk, sweep.reader.parse_rows([(first.smiles, second.smiles, *point) for first, second, point in chunk]))
            for chunk in iterate_chunks(product(firsts, seconds, sweep.points))
        )
        for chunk, predictions in predictor.predict_chunks(chunks):
            counts.update(count_row_statuses(predictions))
            candidates = predictions.get(CANDIDATE_COLUMN, [None] * len(chunk))
            for (first, second, point), candidate, *results in zip(
                chunk, candidates, *map(predictions.__getitem__, output_columns), strict=True
            ):
                names = (first.name, second.name) if has_names else ()
                cells = [first.smiles, second.smiles, *names, *sweep.get_output_values(point), *results]
                yield _ScreenedRow(cells, first.list_index, second.list_index, candidate)

    rows: Iterable[OutputRow] = (row.cells for row in iterate_rows())
    if selection.suggest:
        rows = _suggest_rows(iterate_rows(), selection.suggest, selection.lowest, header.index("error"), counts)
    elif selection.top:
        ranked_by = "probability" if spec.classes else "prediction"
        ranked_by += f"_{spec.targets[target_index]}" if spec.targets else ""
        rows = _keep_top_rows(iterate_rows(), selection.top, selection, header.index(ranked_by))
    return ScreenedTable(header, rows, numeric, counts)


def _keep_top_rows(rows: Iterable[_ScreenedRow], top: int, selection: Selection, column: int) -> Iterator[OutputRow]:
    """Yield the `top` rows by `column`, of all or of each molecule. Ties keep the order of the lists."""
    sign = 1 if selection.lowest else -1

    def truncate_group(group: list[OutputRow]) -> None:
        group.sort(key=lambda cells: math.inf if cells[column] is None else sign * cells[column])
        del group[top:]

    groups: dict[int, list[OutputRow]] = defaultdict(list)
    for row in rows:
        group = groups[
            0 if selection.per is None else row.first_index if selection.per == "first" else row.second_index
        ]
        group.append(row.cells)
        if len(group) >= 2 * top:
            truncate_group(group)
    for group in groups.values():
        truncate_group(group)
        # If no row was scored, some are written all the same, so that their errors can be read.
        yield from [cells for cells in group if cells[column] is not None] or group[: 1 if selection.per else top]


def _build_candidates(
    predictor: PairPredictor, target_index: int, pairs: Pairs, outputs: EnsembleOutputs
) -> list[Candidate | None]:
    """Return None for each row whose system has a measurement of the target, in any split or in `--measured`."""
    ensemble, measurements, correction = predictor.ensemble, predictor.measurements, None
    design = ensemble.create_design_builder(pairs)(target_index)
    cells = hash_cells(design.system, target_index)
    is_measured = search_hashes(ensemble.training_hashes[MEASURED_SYSTEMS_KEY], cells)[1]
    if measurements:
        is_measured |= search_hashes(measurements.systems, cells)[1]
        correction = measurements.corrections.get(target_index)
    output = outputs.blend.output.reshape(len(pairs), -1)[:, target_index] + ensemble.metadata.logit_shift
    candidates = build_candidates(output, design, correction, pairs.spec.task == "binary")
    return [None if flag else candidate for candidate, flag in zip(candidates, is_measured.tolist(), strict=True)]


def _suggest_rows(
    rows: Iterable[_ScreenedRow], batch_size: int, lowest: bool, error_column: int, counts: Counter[str]
) -> list[OutputRow]:
    """Return the batch, or if no row was scored, rows that show the errors. Adds `measured` and `suggested` counts."""
    pool, failed_rows = CandidatePool[OutputRow](lowest), list[OutputRow]()
    for row in rows:
        if row.candidate:
            pool.add_candidate(row.candidate, row.cells)
        elif not row.cells[error_column]:
            counts["measured"] += 1
        elif len(failed_rows) < batch_size:
            failed_rows.append(row.cells)
    batch = pool.select_items(batch_size)
    counts["suggested"] = len(batch)
    return failed_rows if counts["error"] == counts["rows"] else batch


def _read_molecule_list(source: MoleculeList) -> list[_Entry]:
    if isinstance(source, str | PathLike):
        entries = read_smiles_list(Path(source))
    else:
        entries = [(format_cell(molecule), "") for molecule in source] if isinstance(source, Iterable) else []
        if not 0 < len(entries) <= MAX_LIST_LENGTH:
            raise InputError(f"screen takes files, or lists of between 1 and {MAX_LIST_LENGTH:,} molecules")
    return [_Entry(smiles, name, index) for index, (smiles, name) in enumerate(entries)]
