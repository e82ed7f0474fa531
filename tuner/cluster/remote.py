"""`--cluster`: runs the search as a Ray job on the head, and mirrors its run directory locally."""

import shutil
import uuid
from dataclasses import replace
from pathlib import Path

import yaml

from graphtune.datasets import catalogue
from graphtune.datasets.prepare import resolve_source_files
from graphtune.errors import InputError
from graphtune.output_paths import REMOTE_ID_FILE, STAGES
from graphtune.search_spaces.schema import is_space_file
from graphtune.storage import remove_path, write_bytes
from graphtune.tuner.cluster.head import RUN_DIRECTORY, JobState
from graphtune.tuner.cluster.job import RemoteJob
from graphtune.tuner.cluster.launcher import ClusterLauncher
from graphtune.tuner.reporting.progress import ProgressReporter
from graphtune.tuner.reporting.report import write_report
from graphtune.tuner.reporting.tensorboard_log import TensorBoardLog
from graphtune.tuner.search.plan import SearchInputs, build_data_fields
from graphtune.tuner.store.run_directory import Run
from graphtune.tuner.store.trial_log import TrialLog


def search_remotely(inputs: SearchInputs, reporter: ProgressReporter) -> Run:
    run, options = inputs.run, inputs.options
    launcher = ClusterLauncher(Path(options.cluster or ""))
    if options.dry_run:
        reporter.print_fields(
            [*build_data_fields(inputs.shards.metadata, None), ("Resources", f"those of {options.cluster}")]
        )
        return run
    with run.acquire_lock():
        if not (run.path / REMOTE_ID_FILE).exists():
            (run.path / REMOTE_ID_FILE).write_text(uuid.uuid4().hex[:12])
        _RemoteSearch(inputs, launcher, reporter).run_to_completion()
    return run


class _RemoteSearch(RemoteJob):
    def __init__(self, inputs: SearchInputs, launcher: ClusterLauncher, reporter: ProgressReporter) -> None:
        super().__init__(inputs.run, int((inputs.run.path / REMOTE_ID_FILE).read_text(), 16), launcher, reporter)
        self.inputs = inputs
        self._tensorboard_log: TensorBoardLog | None = None

    def fetch_results(self, state: JobState) -> None:
        if not state.has_run:
            return
        self.launcher.download_path(f"{self.remote_directory}/{RUN_DIRECTORY}/", self.run.path, exclude=["tensorboard"])
        trial_log = self._update_tensorboard()
        self.run.delete_unused_checkpoints(trial_log)
        arguments = replace(self.inputs.options, preset=self.run.read_manifest().preset).to_arguments()
        self.run.write_document("run", self.run.read_document("run") | {"arguments": arguments})
        if self.run.has_document("assessment"):
            write_report(self.run, trial_log, self.inputs.shards)

    def sync_progress(self) -> None:
        """Download everything but the checkpoints of running trials, which are large and soon outdated."""
        remove_path(self.run.path / "summary.json")
        self.launcher.download_path(
            f"{self.remote_directory}/{RUN_DIRECTORY}/", self.run.path, exclude=["tensorboard", "checkpoints"]
        )
        trial_log, checkpoints = self._update_tensorboard(), self.run.checkpoints
        for trial in self.run.get_retained_trials(trial_log):
            if trial.status and trial.best_epoch and not checkpoints.has_weights(trial):
                path = checkpoints.get_weights_path(trial.number, trial.best_epoch.epoch)
                self.launcher.download_path(
                    f"{self.remote_directory}/{RUN_DIRECTORY}/checkpoints/{path.name}", checkpoints.directory
                )
                self.run.delete_unused_checkpoints(trial_log)

    def _update_tensorboard(self) -> TrialLog:
        """TensorBoard does not notice a file that rsync replaces, so its files are appended to here."""
        trial_log, manifest = self.run.read_trial_log(), self.run.read_manifest()
        self._tensorboard_log = self._tensorboard_log or TensorBoardLog(
            self.run.path / "tensorboard", manifest.parameter_space, trial_log.metric, manifest.repeats
        )
        for trial in trial_log.trials:
            self._tensorboard_log.write_trial(trial)
        return trial_log

    def stage_files(self, staging_directory: Path) -> list[str]:
        options, dataset_config = self.inputs.options, self.inputs.options.to_dataset_config(self.inputs.space)

        def stage_file(path: Path, name: str) -> str:
            (staging_directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, staging_directory / name)
            return name

        if dataset_config.dataset:
            for source, path in zip(
                catalogue.get_dataset(dataset_config.dataset).sources, resolve_source_files(dataset_config), strict=True
            ):
                stage_file(path, f"data/{Path(source.name).with_name(path.name)}")
        if options.init:
            unused_directories = shutil.ignore_patterns("tensorboard", "evaluation", *STAGES)
            shutil.copytree(options.init, staging_directory / "init", ignore=unused_directories)
        if (model := self.inputs.space.model) and model.partition(":")[0].endswith(".py"):
            # The space names it by a relative path, or as a module, which is resolved in the space's directory first.
            module_name = str(yaml.safe_load(Path(options.space).read_bytes())["model"]).rpartition(":")[0]
            target = (
                staging_directory / "space" / (module_name if module_name.endswith(".py") else f"{module_name}.py")
            ).resolve()
            if not target.is_relative_to(staging_directory.resolve()):
                raise InputError(
                    f"with --cluster, {module_name} must be in the directory of {options.space} or a subdirectory"
                )
            write_bytes(target, self.inputs.space.source.encode())

        def stage_input(path: Path | None, subdirectory: str) -> str | None:
            return None if path is None else stage_file(path, f"{subdirectory}/{path.name}")

        space = (
            stage_file(Path(options.space), f"space/{Path(options.space).name}")
            if is_space_file(options.space)
            else options.space
        )
        remote_options = replace(
            options,
            space=space,
            data=stage_input(dataset_config.data, "table"),
            graphs=stage_input(dataset_config.graphs, "graphs"),
            exclude=stage_input(dataset_config.exclude, "exclude"),
            init="init" if options.init else None,
            out=RUN_DIRECTORY,
            cluster=None,
            address="auto",
            quiet=False,
        )
        return ["search", *remote_options.to_arguments()]
