"""Runs stages on Ray Tune. Each of Tune's trials is one worker; the trial logs carry all state."""

import signal
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from graphtune.datasets.shards import Shards
from graphtune.models.family import Family, get_family
from graphtune.models.trainable import run_worker
from graphtune.models.worker import Failure
from graphtune.tuner.cluster.runtime import RayRuntime
from graphtune.tuner.execution.driver_actor import DriverActor
from graphtune.tuner.execution.executor import Executor
from graphtune.tuner.execution.stage import Stage
from graphtune.tuner.execution.worker_pool import WorkerPool
from graphtune.tuner.process_state import patch_environment
from graphtune.tuner.reporting.progress import ProgressReporter
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import estimate_trial_resources
from graphtune.tuner.search.resources import TrialResources
from graphtune.tuner.store.documents import RunManifest

MAX_WORKERS = 4096
# The driver needs these after training, and imports them while the workers import torch.
PRELOADED_MODULES = ("graphtune.models.loop", "graphtune.tuner.reporting.charts")
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S_AUTOSCALER": "1000000",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def run_stage(
    stage: Stage, manifest: RunManifest, shards: Shards, options: SearchOptions, reporter: ProgressReporter
) -> None:
    """Run one further `stage` for a finished run, on the machines that `options` names."""
    if stage.queue.remaining_count:
        with RayRuntime(options.address, reporter.print_message) as runtime:
            runtime.wait_for_workers()
            resources = estimate_trial_resources(manifest, shards, runtime.list_nodes(), options)
            executor = Executor([[stage]], reporter)
            run_executor(executor, get_family(manifest.family), runtime, resources, options.max_concurrent)


def run_executor(
    executor: Executor,
    model_family: Family[Any],
    runtime: RayRuntime,
    resources: TrialResources,
    max_concurrent: int | None,
) -> None:
    """Run every stage of `executor`. Ray starts only if a trial must train. Ctrl-C raises `KeyboardInterrupt`."""
    with closing(executor.reporter), warnings.catch_warnings(), patch_environment(TUNE_ENVIRONMENT):
        warnings.filterwarnings("ignore", module=r"(ray|graphtune)\b")
        # A stage that ends while workers train for it stops them all, so the later stages need a new pool.
        while executor.update_stages():
            with _catch_interrupts() as interrupted, _start_driver_actor(runtime) as driver:
                pool = WorkerPool(
                    executor,
                    runtime,
                    resources,
                    max_concurrent,
                    send_reply=driver.send_reply.remote,
                    share_shards=_ShardsCache().put_shards,
                )
                _run_tuner(_PoolCallback(pool, interrupted), model_family, driver)
            executor.cancel_assignments()


class _ShardsCache:
    """Puts each set of shards in Ray's object store once, without its test rows."""

    def __init__(self) -> None:
        self._references: dict[int, tuple[Shards, Any]] = {}  # holding the shards keeps their `id` unique

    def put_shards(self, shards: Shards) -> Any:
        if id(shards) not in self._references:
            self._references[id(shards)] = shards, ray.put(shards.drop_test_rows())
        return self._references[id(shards)][1]


class _PoolCallback(tune.Callback, tune.Stopper):
    """Passes Tune's events to `pool`, and stops Tune when the pool stops."""

    def __init__(self, pool: WorkerPool, interrupted: threading.Event) -> None:
        self.pool, self.interrupted = pool, interrupted
        self.error: BaseException | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()  # Tune pickles its parts for `Tuner.restore`, which the trial log replaces

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False  # a single worker exits when the pool tells it to

    def stop_all(self) -> bool:
        return self.pool.is_stopping

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        with self.capture_driver_errors():
            if self.interrupted.is_set():
                raise KeyboardInterrupt
            self.pool.update_workers()
            if trials and all(trial.status == trial.RUNNING for trial in trials):
                for name in PRELOADED_MODULES:
                    import_module(name)

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: Any, **info: Any) -> None:
        with self.capture_driver_errors():
            self.pool.handle_report(trial.trial_id, result["report"])

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        with self.capture_driver_errors():
            traceback = Path(trial.error_file).read_text().strip()
            if "OutOfMemoryError" in traceback or "running low on memory" in traceback:
                failure = Failure("memory", "its node ran low on memory", traceback)
            else:
                failure = Failure("lost", f"its worker was lost: {traceback.splitlines()[-1][:200]}", traceback)
            self.pool.remove_worker(trial.trial_id, failure)

    @contextmanager
    def capture_driver_errors(self) -> Iterator[None]:
        """Tune would blame a worker for an error of the driver, such as a full disk. Stop the pool instead."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self.error, self.pool.is_stopping = self.error or error, True


class _PoolSearcher(Searcher):
    def __init__(self, callback: _PoolCallback) -> None:
        super().__init__()
        self.callback = callback

    def suggest(self, trial_id: str) -> Any:
        pool = self.callback.pool
        if pool.is_stopping:
            return self.FINISHED
        resources = pool.request_worker(trial_id)
        return {"worker_id": trial_id, "cpus": resources.cpus, "gpus": resources.gpus} if resources else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass


def _run_tuner(callback: _PoolCallback, model_family: Family[Any], driver: Any) -> None:
    trainable = tune.with_resources(
        tune.with_parameters(run_worker, family=model_family, driver=driver),
        lambda config: tune.PlacementGroupFactory([{"CPU": config["cpus"], "GPU": config["gpus"]}]),
    )
    tune_config = tune.TuneConfig(
        search_alg=_PoolSearcher(callback),
        num_samples=-1,
        max_concurrent_trials=MAX_WORKERS,
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    with tempfile.TemporaryDirectory() as storage_path:
        run_config = tune.RunConfig(storage_path=storage_path, verbose=0, stop=callback, callbacks=[callback])
        tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()
    if callback.error:
        raise callback.error


@contextmanager
def _start_driver_actor(runtime: RayRuntime) -> Iterator[Any]:
    runtime.ensure_connected()
    this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor_class: Any = ray.remote(DriverActor).options(
        num_cpus=0, max_restarts=-1, max_concurrency=2 * MAX_WORKERS, scheduling_strategy=this_node
    )
    actor = actor_class.remote()
    try:
        yield actor
    finally:
        ray.kill(actor)


@contextmanager
def _catch_interrupts() -> Iterator[threading.Event]:
    """SIGINT and SIGTERM set the event, so that the pool stops between two of Tune's steps."""
    event = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, lambda *_: event.set()) for number in numbers}
    try:
        yield event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
