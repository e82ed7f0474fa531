"""A saved model, as `graphtune.load` returns it. It needs no Ray."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import safetensors.numpy

from graphtune.datasets.graphs.graph_files import create_featuriser
from graphtune.datasets.graphs.packed import FloatArray
from graphtune.datasets.io.output import write_table
from graphtune.datasets.io.tables import format_cell
from graphtune.errors import InputError, UntrustedCodeError, quote_text
from graphtune.models.pairs import tables
from graphtune.models.pairs.ensemble import Ensemble, get_numeric_columns, get_output_columns
from graphtune.models.pairs.explanation.result import Explanation
from graphtune.models.pairs.learners.config import UserConfig
from graphtune.models.pairs.learners.contract import GatedLearner, load_learner
from graphtune.models.pairs.measured.measurements import Measurements, identify_rows
from graphtune.models.pairs.measured.reading import read_measurements
from graphtune.models.pairs.metadata import TRAINING_HASHES_FILE, TRAINING_MASK_KEY, PairMetadata
from graphtune.models.pairs.predictor import PairPredictor
from graphtune.models.pairs.screening import MoleculeList, Selection, Side, screen_pairs
from graphtune.models.prediction.saved_model import IDENTITY_COLUMN, PredictOptions, SavedModel, TargetSpec
from graphtune.models.prediction.sweeps import ConditionSweep
from graphtune.models.prediction.tables import Columns, FilePath, PredictedTable, is_file, open_as_file

if TYPE_CHECKING:
    from pandas import DataFrame


class PairModel(SavedModel[PairMetadata]):
    """A model trained on graph files takes their ids in place of SMILES, and the file as `graphs`."""

    metadata_class = PairMetadata
    supported_options = ("first", "second", "sheet", "graphs")
    _measurements: Measurements | None = None
    _measured_path: FilePath | None = None

    def load_files(self, files: Mapping[str, bytes]) -> None:
        metadata = self.metadata
        members = [member for member in (*metadata.members, metadata.explainer) if member]
        configs = [member.build_config(files) for member in members]
        user_networks = [config.model for config in configs if isinstance(config, UserConfig)]
        if user_networks and not self.trust_code:
            raise UntrustedCodeError(f"the model in {self.directory} runs the code of {quote_text(user_networks[0])}")
        loaded = [
            load_learner(config, metadata.spec, files[member.file])
            for config, member in zip(configs, members, strict=True)
        ]
        arrays = safetensors.numpy.load(files[TRAINING_HASHES_FILE]) if metadata.has_training_hashes else {}
        training_mask = arrays.pop(TRAINING_MASK_KEY, None)
        training_hashes = {name: values.view(np.uint64) for name, values in arrays.items()}
        self.ensemble = Ensemble(metadata, loaded[: len(metadata.members)], training_hashes, training_mask)
        self.gated_learner = loaded[-1] if metadata.explainer and isinstance(loaded[-1], GatedLearner) else None
        self.row_name = "molecule" if metadata.spec.single else "pair"
        self.output_columns, self.numeric_columns = get_output_columns(metadata), get_numeric_columns(metadata)
        self._uses_descriptors = any(config.uses_descriptors for config in configs)

    def __repr__(self) -> str:
        learners = " + ".join(dict.fromkeys(self.metadata.learners))
        return f"<{learners} model of {quote_text(self.metadata.spec.target)}, trained on {self.metadata.dataset}>"

    @property
    def decision_thresholds(self) -> dict[str, float]:
        return dict(zip(self.metadata.spec.target_names, self.metadata.probability_thresholds, strict=False))

    @property
    def notes(self) -> list[str]:
        notes = []
        if thresholds := self.metadata.decision_thresholds:
            threshold = "its target's entry in `decision_thresholds`" if len(thresholds) > 1 else f"{thresholds[0]:.4g}"
            notes.append(f"A prediction above {threshold} counts as positive.")
        if self.metadata.prevalence:
            notes.append(
                f"Probabilities assume that {self.metadata.prevalence:.2%} of all {self.row_name}s are positive."
            )
        if self.metadata.spec.listed_share:
            notes.append("Negatives were sampled from the unlisted pairs, and unlisted does not mean safe.")
        return notes + (self._measurements.notes if self._measurements else [])

    def get_target_spec(self) -> TargetSpec:
        return TargetSpec(
            self.metadata.spec.task,
            self.metadata.spec.target_names,
            self.metadata.spec.classes,
            self.metadata.spec.units,
            self.metadata.spec.transform,
        )

    def apply_measurements(self, measured: "FilePath | DataFrame | None", graphs: FilePath | None = None) -> Self:
        if measured is None:
            return self
        self._require_offset_models("--measured")
        model = copy(self)
        model._measured_path = measured if is_file(measured) else None
        with open_as_file(measured) as path:
            model._measurements = read_measurements(self.create_predictor(graphs), path)
        return model

    def predict_details(
        self,
        pairs: "Iterable[Sequence[Any]] | DataFrame",
        graphs: FilePath | None = None,
        *,
        measured: "FilePath | DataFrame | None" = None,
    ) -> Columns:
        """A row is (*molecules, *fractions, *conditions), or one molecule. A DataFrame is read like a file."""
        predictor = self.apply_measurements(measured, graphs).create_predictor(graphs)
        if hasattr(pairs, "columns"):
            with open_as_file(cast("DataFrame", pairs)) as path:
                chunks = [chunk for _, chunk in tables.predict_pair_table(predictor, path, (None, None), None)[1]]
            return {name: [value for chunk in chunks for value in chunk[name]] for name in predictor.output_columns}
        columns = predictor.predict(tables.read_tuples(self.metadata.spec, pairs))
        return {name: columns[name] for name in predictor.output_columns}

    def predict_table(self, file: Path, options: PredictOptions, with_identity: bool = False) -> PredictedTable:
        predictor, column_names = (
            self.create_predictor(options.get("graphs")),
            (options.get("first"), options.get("second")),
        )
        if with_identity:
            predictor.column_builders[IDENTITY_COLUMN] = lambda pairs, _: identify_rows(pairs, self._measurements)
        return tables.predict_pair_table(predictor, file, column_names, options.get("sheet"))

    def predict_scored_table(self, file: Path, options: PredictOptions) -> PredictedTable:
        return self.predict_table(file, options, with_identity=True)

    def screen(
        self,
        first: MoleculeList,
        second: MoleculeList,
        out: FilePath | None = None,
        *,
        top: int | None = None,
        per: Side | None = None,
        suggest: int | None = None,
        lowest: bool = False,
        target: str | None = None,
        conditions: Mapping[str, Any] | None = None,
        measured: "FilePath | DataFrame | None" = None,
        graphs: FilePath | None = None,
    ) -> "Counter[str] | DataFrame":
        """Predict all pairs of two lists, and keep the `top` few by `target` or the `suggest` few to measure next.

        Write the rows to `out` and return their counts, or without `out` return the rows.
        A value of `conditions` that is a list or a range is swept.
        """
        spec = self.metadata.spec
        if spec.single:
            raise InputError(
                f"screen is for pairs, and {self.directory} holds a model of single molecules. Use predict"
            )
        selection, model = Selection(top, per, suggest, lowest, target), self.apply_measurements(measured, graphs)
        if suggest:
            self._require_offset_models("--suggest")
        if out is not None:
            model.check_output_path(out, graphs, *(molecules for molecules in (first, second) if is_file(molecules)))
        # With every condition, a table of suggestions becomes a --measured table by adding the values.
        sweep = ConditionSweep(spec, conditions or {}, molecule_count=2, output_constants=bool(suggest))
        header, rows, numeric, counts = screen_pairs(model.create_predictor(graphs), (first, second), sweep, selection)
        if out is None:
            import pandas as pd

            return pd.DataFrame(rows, columns=header).astype({header[index]: float for index in numeric})
        write_table(Path(out), header, rows, numeric)
        return counts

    def check_output_path(self, out: FilePath, *inputs: FilePath | None) -> None:
        super().check_output_path(out, *inputs, self._measured_path)

    def explain(
        self,
        first: str,
        *partners: str,
        conditions: Mapping[str, Any] | None = None,
        target: str | None = None,
        gate: bool = False,
    ) -> Explanation:
        """What each group of atoms adds to the prediction. With `gate`, the picture shows the CGIB gate instead.

        For a mixture, give all its molecules, and their fractions among the `conditions`.
        """
        from graphtune.models.pairs.explanation.effects import ExplanationRequest
        from graphtune.models.pairs.explanation.explain import explain_molecules, get_target_index

        spec = self.metadata.spec
        if not spec.features.is_molecular:
            raise InputError("explanations are drawn for molecules, and this model was trained on other graphs")
        if gate and self.gated_learner is None:
            raise InputError("this model has no gate to show. Leave out --gate to see each group's effect")
        request = ExplanationRequest(
            self.create_predictor(), *self._parse_conditions(conditions), get_target_index(spec, target)
        )
        return Explanation(
            target=spec.format_scored_name(spec.target_names[request.target_index]),
            task=spec.task,
            roles=spec.molecule_names,
            conditions={name: format_cell(value) for name, value in (conditions or {}).items()},
            notes=self.notes,
            pairs=explain_molecules(request, self.gated_learner, tuple(map(format_cell, (first, *partners)))),
            gate=gate,
        )

    def create_predictor(self, graphs: FilePath | None = None) -> PairPredictor:
        featuriser = create_featuriser(self.metadata.spec.features, graphs, self._uses_descriptors)
        return PairPredictor(self.ensemble, featuriser, self._measurements)

    def _require_offset_models(self, flag: str) -> None:
        if self.metadata.spec.classes:
            raise InputError(f"{flag} needs a numeric or yes-or-no target, and {self} is multi-class")
        if not self.metadata.offset_models:
            raise InputError(
                f"{flag} needs variances that the model in {self.directory} was saved without. "
                "Run its search command again with a new --out"
            )

    def _parse_conditions(self, conditions: Mapping[str, Any] | None) -> tuple[FloatArray, FloatArray | None]:
        """Return the condition values and any mixture fractions of one row."""
        names = self.metadata.spec.molecule_names
        sweep = ConditionSweep(self.metadata.spec, conditions or {}, molecule_count=len(names))
        if len(sweep.points) > 1:
            raise InputError("explain takes one value for each --at. `screen` takes several")
        inputs = sweep.reader.parse_rows([("*",) * len(names) + sweep.points[0]])
        if inputs.errors[0]:
            raise InputError(inputs.errors[0])
        return inputs.extra[0], None if inputs.fractions is None else inputs.fractions[0]
