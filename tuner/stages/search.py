"""A search from start to end."""

from contextlib import suppress

from graphtune.datasets.io.output import write_audit
from graphtune.errors import InputError
from graphtune.models.family import get_family
from graphtune.output_paths import INITIAL_WEIGHTS_FILE, REMOTE_ID_FILE
from graphtune.storage import write_bytes
from graphtune.tuner.cluster.runtime import RayRuntime
from graphtune.tuner.reporting.progress import ProgressReporter
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs, SearchPlan
from graphtune.tuner.store.run_directory import Run

# Bad input is usually refused within this time. If preparing the data takes longer, Ray starts beside it.
RAY_START_DELAY_SECONDS = 3


def run_search(options: SearchOptions, reporter: ProgressReporter, start_time: float) -> Run:
    """Raises `KeyboardInterrupt` after saving the best model so far, if the user interrupts."""
    with RayRuntime(options.address, reporter.print_message) as runtime:
        if not options.dry_run:
            runtime.start_in_background(RAY_START_DELAY_SECONDS)
        inputs = SearchInputs.from_options(options)
        run = inputs.run
        if not run.is_complete():
            runtime.hasten_start()
        runtime.wait_for_workers()
        plan = inputs.build_plan(runtime.list_nodes())
        fields = plan.build_fields("on this machine" if runtime.is_local else "on the cluster")
        if options.dry_run:
            reporter.print_fields(fields)
            return run
        with run.acquire_lock():
            run.require_same_search(plan.manifest)
            reporter.print_fields(fields)
            _write_inputs(plan)
            _run_plan(plan, runtime, reporter, start_time)
    return run


def _run_plan(plan: SearchPlan, runtime: RayRuntime, reporter: ProgressReporter, start_time: float) -> None:
    # These imports take seconds, which pass while Ray starts.
    from graphtune.tuner.execution import runner
    from graphtune.tuner.execution.executor import Executor
    from graphtune.tuner.stages.finalization import finalize_run
    from graphtune.tuner.stages.pipeline import SearchPipeline

    options, trial_log = plan.inputs.options, plan.inputs.run.read_trial_log()
    trial_log.start_clock(start_time)
    pipeline, is_finished = SearchPipeline(plan, trial_log, reporter), True
    executor, model_family = Executor(pipeline.iterate_stage_groups(), reporter), get_family(plan.manifest.family)
    try:
        runner.run_executor(executor, model_family, runtime, plan.resources, options.max_concurrent)
    except KeyboardInterrupt:
        is_finished = False
    runtime.close()
    from graphtune.models.device import set_gpu_allowed

    with set_gpu_allowed(options.can_use_gpu):
        finalize_run(pipeline, is_finished)
    if not is_finished:
        reporter.raise_interrupt()


def _write_inputs(plan: SearchPlan) -> None:
    """Write the files that resuming needs to the run directory."""
    run, shards = plan.inputs.run, plan.inputs.shards
    run.write_document("run", plan.manifest.model_dump(mode="json"))
    (run.path / REMOTE_ID_FILE).unlink(missing_ok=True)  # from here on, a copy on a cluster is out of date
    if plan.inputs.warm_start:
        write_bytes(run.path / INITIAL_WEIGHTS_FILE, plan.inputs.warm_start.content)
    is_intact = False
    with suppress(InputError):
        is_intact = run.read_shards().metadata == shards.metadata
    if not is_intact:
        shards.write_directory(run.path / "shards")
    write_audit(run.path / "audit.csv", shards.tables["audit"])
