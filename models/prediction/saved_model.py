"""The base class of saved models, and their directory format: `model.json` and checksummed files."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError

from graphtune.datasets.config import Task, Transform
from graphtune.datasets.graphs.compatibility import require_same_features
from graphtune.datasets.io.output import require_writable
from graphtune.errors import InputError, RunError, is_out_of_memory
from graphtune.migrations import FIRST_MODEL_FORMAT_WITH_CHECKSUMS
from graphtune.models.prediction.tables import Columns, FilePath, PredictedTable, write_predictions
from graphtune.storage import compute_sha256, read_json, write_atomically, write_bytes, write_json

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT_VERSION = 4
METADATA_FILE = "model.json"
IDENTITY_COLUMN = "identity"


class ModelMetadata(BaseModel):
    """The content of `model.json`. Each family adds its own fields."""

    family: str
    dataset: str  # its title, which says if it is synthetic


class PredictOptions(TypedDict, total=False):
    """The flags of `graphtune predict`."""

    first: str | None
    second: str | None
    sheet: str | None
    graphs: FilePath | None
    examples: FilePath | None
    top: int


class TargetSpec(NamedTuple):
    task: Task
    names: Sequence[str]
    classes: Sequence[str]
    units: Mapping[str, str] | None = None  # as in `PairSpec`
    transform: Transform | None = None


class RowIdentity(NamedTuple):
    """What `score` needs to know of a row's inputs. Its column is `IDENTITY_COLUMN`."""

    ranked_molecules: Collection[int]  # hashes of the molecules among whose partners the row is ranked
    system: int  # a hash of all its molecules
    conditions: int  # a hash
    is_measured: Sequence[bool]  # per target, whether `--measured` has a value for the same inputs


class SavedModel[Metadata: ModelMetadata](ABC):
    """The result of `graphtune.load`. It does not import Ray."""

    metadata_class: type[Metadata]
    display_name: ClassVar[str]  # of the method, as in "REST"
    row_name: str  # what one prediction is for, as in "pair"
    supported_options: ClassVar[Collection[str]]  # those of `PredictOptions` that apply
    output_columns: Sequence[str]  # that `predict_file` adds
    numeric_columns: Collection[str]  # those of `output_columns` that hold numbers

    def __init__(self, directory: Path, trust_code: bool = False) -> None:
        self.directory, self.trust_code = directory, trust_code
        with translate_load_errors(directory):
            content, files = read_model(directory)
            self.metadata = self.metadata_class(**content)
            self.load_files(files)

    def __repr__(self) -> str:
        return f"<{self.display_name} model trained on {self.metadata.dataset}>"

    @property
    def decision_thresholds(self) -> dict[str, float]:
        """For each binary target by name, the `prediction` above which a row counts as positive."""
        return {}

    @property
    def notes(self) -> list[str]:
        """Caveats to display with the model's predictions."""
        return []

    @abstractmethod
    def load_files(self, files: Mapping[str, bytes]) -> None:
        """Build the model from `self.metadata` and `files`. Run code in `files` only if `self.trust_code`."""

    @abstractmethod
    def predict_table(self, file: Path, options: PredictOptions) -> PredictedTable:
        """Open `file` and find its input columns. Its rows are predicted lazily."""

    @abstractmethod
    def predict_details(self, rows: Any, /, *args: Any, **kwargs: Any) -> Columns:
        """Return the columns that `graphtune predict` adds, as lists. An invalid row gets an `error`."""

    def predict(self, rows: Any, /, *args: Any, **kwargs: Any) -> NDArray[Any]:
        """Return a value, probability or class per row, or [rows, targets]. Arguments are as for `predict_details`."""
        predictions = self.predict_details(rows, *args, **kwargs)
        for row, error in enumerate(predictions["error"]):
            if error:
                raise InputError(f"{self.row_name} {row}: {error}. Use `predict_details` to predict the other rows")
        targets = [predictions[name] for name in self.output_columns if name.startswith("prediction")]
        return np.array(targets[0]) if len(targets) == 1 else np.column_stack(targets)

    def predict_file(
        self,
        file: FilePath,
        out: FilePath,
        *,
        measured: "FilePath | DataFrame | None" = None,
        **options: Unpack[PredictOptions],
    ) -> Counter[str]:
        """Write each row of `file` and its prediction to `out`. Return the counts of `rows`, `error` and `warning`."""
        model = self.apply_measurements(measured, options.get("graphs"))
        model.check_output_path(out, file, options.get("graphs"), options.get("examples"))
        return write_predictions(
            model.predict_table(Path(file), self.validate_options(options)),
            self.output_columns,
            self.numeric_columns,
            Path(out),
        )

    def apply_measurements(self, measured: "FilePath | DataFrame | None", graphs: FilePath | None = None) -> Self:
        """Return a copy whose predictions the table `measured` corrects, or this model if it is None."""
        if measured is not None:
            raise InputError(f"--measured does not apply to {self}")
        return self

    def predict_scored_table(self, file: Path, options: PredictOptions) -> PredictedTable:
        """Return `predict_table`, with `IDENTITY_COLUMN` if the model has one."""
        return self.predict_table(file, options)

    def get_target_spec(self) -> TargetSpec:
        raise InputError(f"score is for models of molecules or pairs, and {self.directory} holds {self}")

    def validate_options(self, options: PredictOptions) -> PredictOptions:
        for name, value in options.items():
            if value is not None and name not in self.supported_options:
                raise InputError(f"--{name} does not apply to {self}")
        return options

    def screen(self, first: Any, second: Any, out: FilePath | None = None, *args: Any, **kwargs: Any) -> Any:
        raise InputError(f"screen is for models of molecule pairs, and {self.directory} holds {self}")

    def explain(self, first: str, *args: Any, **kwargs: Any) -> Any:
        raise InputError(f"explain is for models of molecules or pairs, and {self.directory} holds {self}")

    def check_output_path(self, out: FilePath, *inputs: FilePath | None) -> None:
        """Raise `InputError` if `out` is not writable, or would overwrite one of `inputs` or a model file."""
        require_writable(Path(out), *(Path(path) for path in inputs if path is not None))


@contextmanager
def translate_load_errors(directory: Path) -> Iterator[None]:
    """Convert an error from reading `directory` to `InputError`, or to `RunError` if memory ran out."""
    try:
        yield
    except InputError:
        raise
    except (OSError, LookupError, RuntimeError, ValueError, SafetensorError) as error:
        problem = " ".join(str(error).split())[:200]
        if is_out_of_memory(error):
            advice = "Free memory, or set CUDA_VISIBLE_DEVICES to an empty string to use the CPU"
            raise RunError(f"there is too little memory to load the model in {directory}. {advice}") from error
        raise _make_corruption_error(directory, problem) from error


def write_model(directory: Path, metadata: ModelMetadata, files: Mapping[str, bytes]) -> None:
    content = metadata.model_dump(mode="json")
    contents = {METADATA_FILE: json.dumps(content).encode(), **files}
    checksums = {name: compute_sha256(file) for name, file in contents.items()}
    with write_atomically(directory) as temporary_directory:
        write_json(temporary_directory / METADATA_FILE, FORMAT_VERSION, content | {"checksums": checksums})
        for name, file in files.items():
            write_bytes(temporary_directory / name, file)


def read_model(directory: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the metadata fields and the other files by name. Raise if they, or RDKit's features, have changed."""
    content, files = _read_verified_files(directory)
    if isinstance(spec := content.get("spec"), dict):
        require_same_features(spec, directory)
    return content, files


def _read_verified_files(directory: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    content = read_json(directory / METADATA_FILE, FORMAT_VERSION)
    if json.loads((directory / METADATA_FILE).read_bytes())["format"] < FIRST_MODEL_FORMAT_WITH_CHECKSUMS:
        return content, {path.name: path.read_bytes() for path in directory.glob("*.safetensors")}
    checksums = content.pop("checksums", None)
    metadata_checksum = compute_sha256(json.dumps(content).encode())
    if not isinstance(checksums, dict) or checksums.pop(METADATA_FILE, None) != metadata_checksum:
        raise _make_corruption_error(directory, f"{METADATA_FILE} has changed since it was saved")
    files = {path.name: path.read_bytes() for path in directory.iterdir() if path.name in checksums}
    for name, checksum in checksums.items():
        if name not in files:
            raise _make_corruption_error(directory, f"{name} is missing")
        if compute_sha256(files[name]) != checksum:
            raise _make_corruption_error(directory, f"{name} has changed since it was saved")
    return content, files


def get_weights_file_name(index: int, suffix: str = ".safetensors") -> str:
    """Return the file name of ensemble member `index`."""
    return f"weights-{index}{suffix}" if index else f"weights{suffix}"


def read_family_name(directory: Path) -> str:
    return str(read_json(directory / METADATA_FILE, FORMAT_VERSION).get("family"))


def _make_corruption_error(directory: Path, problem: str) -> InputError:
    return InputError(
        f"the model in {directory} is damaged: {problem}. Restore a copy, or run its search command again"
    )
