"""The Tune trainable: a worker that asks the driver for assignments until it is told to exit.

One worker serves every stage of a run, so torch is imported once per process.
"""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray import tune

from graphtune.errors import is_out_of_memory
from graphtune.models.epochs import EpochResult
from graphtune.models.family import Family
from graphtune.models.worker import Assignment, Failure, Report, train_trials


@dataclass(frozen=True)
class RemoteCheckpoints:
    """The `Checkpoints` in `directory` on the driver's node, by way of the `driver` actor."""

    driver: Any
    directory: Path

    def save_weights(self, epoch: int, weights: Mapping[int, bytes]) -> None:
        ray.get(self.driver.call_store.remote(self.directory, "save_weights", epoch, weights))

    def save_checkpoints(self, checkpoints: Mapping[int, bytes]) -> None:
        ray.get(self.driver.call_store.remote(self.directory, "save_checkpoints", checkpoints))

    def load_checkpoint(self, trial_number: int) -> bytes | None:
        checkpoint: bytes | None = ray.get(
            self.driver.call_store.remote(self.directory, "load_checkpoint", trial_number)
        )
        return checkpoint


def run_worker(config: dict[str, Any], family: Family[Any], driver: Any) -> None:
    """`config` has the `worker_id` and its `cpus` and `gpus`. The `driver` actor holds the reply to each report."""
    import torch

    from graphtune.models.device import configure_worker_process, disable_triton_kernels, verify_gpu_device

    gpu_id = "".join(f"{ray.get_runtime_context().get_node_id()}:{index}" for index in ray.get_gpu_ids())

    def send_report(content: Mapping[int, EpochResult] | Failure | None) -> Any:
        tune.report({"report": Report(ray.util.get_node_ip_address(), content, gpu_id)})
        return ray.get(driver.receive_reply.remote(config["worker_id"]))

    def run_assignment(assignment: Assignment, shards_reference: Any) -> None:
        device = verify_gpu_device() if config["gpus"] else "cpu"
        checkpoints = RemoteCheckpoints(driver, assignment.checkpoint_directory)
        with disable_triton_kernels():
            train_trials(assignment, family, ray.get(shards_reference), device, checkpoints, send_report)

    configure_worker_process(config["cpus"])
    while reply := send_report(None):
        try:
            run_assignment(*reply)
        except ray.exceptions.RayTaskError as error:
            send_report(Failure("storage", str(error.cause), traceback.format_exc()))
        except ray.exceptions.RayError:
            raise  # a lost node or object: the driver queues the trials again
        except Exception as error:
            cause: Any = "memory" if is_out_of_memory(error) else "error"
            send_report(Failure(cause, f"{type(error).__name__}: {error}", traceback.format_exc()))
        torch.cuda.empty_cache()
