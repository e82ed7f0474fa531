"""The public API, which the command line calls. Slow imports are deferred to the functions that need them."""

import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from graphtune.errors import InputError
from graphtune.output_paths import require_output_directory, require_output_file
from graphtune.storage import write_json
from graphtune.tuner.search.options import FilePath, SearchOptions

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphtune.datasets.shards import DatasetMetadata
    from graphtune.models.prediction.saved_model import PredictOptions, SavedModel
    from graphtune.tuner.reporting.progress import ProgressReporter
    from graphtune.tuner.store.run_directory import Run


SCORE_FORMAT_VERSION = COMPARISON_FORMAT_VERSION = 1


def _wrap_with_options[**P, R](
    options_class: Callable[P, SearchOptions],
) -> Callable[[Callable[[SearchOptions], R]], Callable[P, R]]:
    """Give a function that takes a `SearchOptions` the signature of `options_class`."""

    def decorate_function(function: Callable[[SearchOptions], R]) -> Callable[P, R]:
        def call_with_options(*args: P.args, **kwargs: P.kwargs) -> R:
            return function(_resolve_data_path(options_class(*args, **kwargs)))

        call_with_options.__dict__["__signature__"] = signature(options_class).replace(
            return_annotation=signature(function).return_annotation
        )
        call_with_options.__name__, call_with_options.__doc__ = function.__name__, function.__doc__
        return call_with_options

    return decorate_function


@_wrap_with_options(SearchOptions)
def search(options: SearchOptions) -> "Run":
    """Search a space on a built-in `dataset`, or on `data`: a path or a DataFrame. Options are the command's flags."""
    start_time = time.monotonic()
    from graphtune.tuner.reporting.progress import ProgressReporter

    reporter = ProgressReporter(options.quiet)
    if options.cluster:
        from graphtune.tuner.cluster.remote import search_remotely
        from graphtune.tuner.search.plan import SearchInputs

        return search_remotely(SearchInputs.from_options(options), reporter)
    from graphtune.tuner.stages.search import run_search

    return run_search(options, reporter, start_time)


@_wrap_with_options(SearchOptions)
def prepare(options: SearchOptions) -> "DatasetMetadata":
    """Build the shards for a search's data. With `out`, also write the pairs and their splits to that table."""
    from graphtune.datasets.io import output
    from graphtune.datasets.prepare import prepare_shards, resolve_source_files
    from graphtune.datasets.sources import get_cache_directory
    from graphtune.models.family import get_family
    from graphtune.search_spaces.schema import load_space
    from graphtune.tuner.reporting.progress import ProgressReporter
    from graphtune.tuner.search.plan import build_data_fields

    space = load_space(options.space)
    dataset_config, out = options.to_dataset_config(space), Path(options.out) if options.out else None
    if out:
        output.require_writable(out, *resolve_source_files(dataset_config), *filter(None, [dataset_config.exclude]))
    shards, audit_path = prepare_shards(dataset_config), None
    if len(audit_table := shards.tables["audit"]):
        audit_path = (
            out.with_name(f"{out.name.split('.')[0]}-audit.csv") if out else get_cache_directory() / "audit.csv"
        )
        audit_path = output.write_without_overwriting(
            audit_path, audit_table.column_names, zip(*audit_table.to_pydict().values(), strict=True)
        )
    if out:
        columns = get_family(space.family).export_columns(shards)
        numeric_indices = {i for i, column in enumerate(columns.values()) if not isinstance(column[0], str)}
        output.write_table(out, list(columns), zip(*columns.values(), strict=True), numeric_indices)
    fields = build_data_fields(shards.metadata, audit_path)
    if out:
        fields.append(("Exported", str(out)))
    ProgressReporter(options.quiet).print_fields(fields)
    return shards.metadata


class ResourceOptions(TypedDict, total=False):
    """Where trainings run. Each field is the flag of the same name."""

    cpus_per_trial: int | None
    gpus_per_trial: float | None
    max_concurrent: int | None
    address: str | None
    cluster: FilePath | None


def evaluate(
    run: FilePath,
    repeats: int = 5,
    *,
    trial: int | None = None,
    quiet: bool = False,
    trust_code: bool = False,
    **resource_options: Unpack[ResourceOptions],
) -> dict[str, Any]:
    """Retrain a run's winner, or else `trial`, on folds or fresh seeds. Return the content of `evaluation.json`."""
    stored_run, options, reporter = _prepare_retraining(run, trust_code, quiet, resource_options)
    if options.cluster:
        from graphtune.tuner.cluster.retraining import RemoteEvaluation

        with stored_run.acquire_lock():
            RemoteEvaluation(stored_run, repeats, trial, options, trust_code, reporter).run_to_completion()
            report(run, trust_code=trust_code)
        return stored_run.read_document("evaluation")
    from graphtune.tuner.stages.evaluation import run_evaluation

    return run_evaluation(stored_run, repeats, trial, options, reporter)


def refit(
    run: FilePath,
    out: FilePath,
    *,
    trial: int | None = None,
    quiet: bool = False,
    trust_code: bool = False,
    **resource_options: Unpack[ResourceOptions],
) -> Path:
    """Train a run's model again on every row, test rows included. Returns `out`, a model directory."""
    stored_run, options, reporter = _prepare_retraining(run, trust_code, quiet, resource_options)
    require_output_directory(out := Path(out))
    if options.cluster:
        from graphtune.tuner.cluster.retraining import RemoteRefit

        RemoteRefit(stored_run, out, trial, options, trust_code, reporter).run_to_completion()
        return out
    from graphtune.tuner.stages.refit import run_refit

    return run_refit(stored_run, out, trial, options, trust_code, reporter)


def score(
    run: FilePath,
    file: "FilePath | DataFrame",
    *,
    target: str | Sequence[str] = (),
    measured: "FilePath | DataFrame | None" = None,
    out: FilePath | None = None,
    trust_code: bool = False,
    **options: "Unpack[PredictOptions]",
) -> dict[str, Any]:
    """A saved model's metrics on a labelled table, in all and by novelty. `out` also gets them, as JSON."""
    from graphtune.models.prediction.scoring import score_file

    model, path = load(run, trust_code=trust_code), _to_file(file)
    if out is not None:
        measured_path = measured if isinstance(measured, str | PathLike) else None
        require_output_file(Path(out), (".json",), path, measured_path, options.get("graphs"), options.get("examples"))
    model = model.apply_measurements(measured, options.get("graphs"))
    scores = score_file(model, Path(path), [target] if isinstance(target, str) else target, options)
    if out is not None:
        write_json(Path(out), SCORE_FORMAT_VERSION, scores)
    return scores


def compare(
    *runs: FilePath | Sequence[FilePath], out: FilePath | None = None, trust_code: bool = False
) -> dict[str, Any]:
    """Score `runs`, given as arguments or as one list, on the test rows that they share. `out` also gets the result."""
    from graphtune.tuner.reporting.comparison import compare_runs
    from graphtune.tuner.store.run_directory import Run

    paths = [Path(path) for run in runs for path in ([run] if isinstance(run, str | PathLike) else run)]
    if out is not None:
        require_output_file(Path(out), (".json",))
    comparison = compare_runs(list(map(Run, paths)), trust_code)
    if out is not None:
        write_json(Path(out), COMPARISON_FORMAT_VERSION, comparison)
    return comparison


def report(run: FilePath, *, trust_code: bool = False) -> Path:
    """Write a run's `report.html`, `optuna.log` and `tensorboard/` again."""
    from graphtune.tuner.reporting.report import write_report
    from graphtune.tuner.store.run_directory import Run

    stored_run = Run(Path(run))
    stored_run.require_trust(trust_code, training=False)
    write_report(stored_run, stored_run.read_trial_log(), stored_run.read_shards())
    return stored_run.path / "report.html"


def load(run: FilePath, *, trust_code: bool = False) -> "SavedModel[Any]":
    """The saved model of a run, from the run directory or its `model/` subdirectory. Its class is its family's.

    A model that uses custom code is loaded only with `trust_code`.
    """
    model_directory = next((path for path in (Path(run) / "model", Path(run)) if (path / "model.json").is_file()), None)
    if model_directory is None:
        raise InputError(f"{Path(run)} holds no model: give a finished run directory, or its model/ subdirectory")
    from graphtune.models.family import load_model

    return load_model(model_directory, trust_code)


def _prepare_retraining(
    run: FilePath, trust_code: bool, quiet: bool, resource_options: ResourceOptions
) -> "tuple[Run, SearchOptions, ProgressReporter]":
    from graphtune.tuner.reporting.progress import ProgressReporter
    from graphtune.tuner.store.run_directory import Run

    if unknown_names := resource_options.keys() - ResourceOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown_names)!r}")
    stored_run = Run(Path(run))
    stored_run.require_trust(trust_code, training=True)
    return stored_run, SearchOptions(stored_run.read_manifest().space, **resource_options), ProgressReporter(quiet)


def _resolve_data_path(options: SearchOptions) -> SearchOptions:
    return options if options.data is None else replace(options, data=_to_file(options.data))


def _to_file(data: Any) -> Path:
    """Return `data` as a path. A DataFrame or list is written to the cache, so the report's command can read it."""
    if isinstance(data, str | PathLike):
        return Path(data)
    import pandas as pd

    from graphtune.datasets.io.output import write_frame
    from graphtune.datasets.io.text import compute_checksum
    from graphtune.datasets.sources import get_cache_directory

    frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    if frame is not data and list(frame.columns) == [0, 1, 2]:
        frame = frame.set_axis(["first", "second", "target"], axis=1)
    elif frame is not data and not all(isinstance(column_name, str) for column_name in frame.columns):
        raise InputError("give a path, a DataFrame, a list of (first, second, target), or a list of dicts")
    temporary_path = write_frame(frame, get_cache_directory() / "frames" / uuid.uuid4().hex)
    directory = temporary_path.with_name(compute_checksum(temporary_path)[:16])
    directory.mkdir(exist_ok=True)
    return temporary_path.replace(directory / "DataFrame.parquet")
