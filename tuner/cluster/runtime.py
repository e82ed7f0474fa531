"""Starts a private Ray on this machine, or connects to a running cluster."""

import logging
import math
import os
import secrets
import shutil
import site
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

from graphtune.datasets.sources import get_cache_directory
from graphtune.errors import InputError
from graphtune.storage import write_bytes
from graphtune.tuner.cluster import ray_private
from graphtune.tuner.cluster.autoscaler_log import AutoscalerLog
from graphtune.tuner.cluster.launch_monitor import NodeFailures
from graphtune.tuner.cluster.startup import start_local_ray
from graphtune.tuner.process_state import patch_environment, suppress_logging
from graphtune.tuner.search.resources import DEFAULT_GPU_MEMORY_BYTES, Node

NO_TELEMETRY_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled"}
WORKER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}
PACKAGE_DIRECTORY = Path(str(files("graphtune")))
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"  # `ray up` leaves it in the head's home
MAX_TEMP_PATH_BYTES = 35  # Ray appends about 70 bytes for a socket path, whose limit is 107


class RayRuntime:
    """A context manager that starts or connects to Ray on first use, and disconnects on exit."""

    def __init__(self, address: str | None, print_message: Callable[[str], None]) -> None:
        self._print_message, self._exit_stack = print_message, ExitStack()
        self._connected = ray.is_initialized()
        self._connect_lock = threading.Lock()
        self._start_signal, self._is_closed = threading.Event(), False
        self._autoscaler_log: AutoscalerLog | None = None
        path = Path.home() / BOOTSTRAP_FILE
        self._bootstrap_config: dict[str, Any] = {}
        if path.exists() and _is_head():
            self._bootstrap_config = yaml.safe_load(path.read_text()) or {}
        address = address or os.environ.get("RAY_ADDRESS") or ("auto" if self._bootstrap_config else "local")
        if "://" in address:
            raise InputError(f"--address takes HOST:PORT or auto, on one of the cluster's nodes, not {address}")
        self.address, self.is_local = address, address == "local" and not self._connected

    def __enter__(self) -> RayRuntime:
        self._exit_stack.enter_context(suppress_logging("ray"))
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._is_closed = True
        self._start_signal.set()
        with self._connect_lock:  # a start in the background must end first
            self._exit_stack.close()

    def start_in_background(self, delay_seconds: float) -> None:
        """Start a private Ray in a thread, after `delay_seconds` or at `hasten_start`, unless `close` comes first."""
        if not self.is_local:
            return
        # The start changes HOME for some seconds, from which the cache directory would otherwise follow.
        self._exit_stack.enter_context(patch_environment({"GRAPHTUNE_CACHE": str(get_cache_directory())}))
        is_shut_down = threading.Event()
        self._exit_stack.callback(is_shut_down.set)

        def start_ray() -> None:
            self._start_signal.wait(delay_seconds)
            with suppress(Exception):  # `ensure_connected` tries again, and raises in the caller's thread
                self.ensure_connected()
            is_shut_down.wait()  # Linux ends Ray's processes with the thread that started them

        threading.Thread(target=start_ray, daemon=True).start()

    def hasten_start(self) -> None:
        self._start_signal.set()

    def list_nodes(self, live_nodes: list[Node] | None = None) -> list[Node]:
        """Return the nodes that the autoscaler can start, or else `live_nodes`."""
        live_nodes = self.list_live_nodes() if live_nodes is None else live_nodes
        return live_nodes if self.is_local else self._list_node_types() or live_nodes

    def list_live_nodes(self) -> list[Node]:
        if self.is_local:
            return [_detect_local_node()]
        self.ensure_connected()
        return [Node.from_resources(node["Resources"]) for node in ray.nodes() if node["Alive"]]

    def read_node_failures(self) -> NodeFailures:
        """Return the failures logged since the previous call, or else the launch errors in Ray's status API."""
        self._autoscaler_log = self._autoscaler_log or AutoscalerLog(ray_private.get_log_directory())
        failures = self._autoscaler_log.read_failures()
        if failures.launch_errors or failures.setup_error:
            return failures
        # KubeRay's autoscaler logs in another container, and a driver on a worker node has no such log.
        return NodeFailures(ray_private.get_launch_errors(ray.get_runtime_context().gcs_address))

    def wait_for_workers(self) -> None:
        """With `worker_ips`, wait for one worker node: its resources are unknown until it joins."""
        if (
            not self.is_local
            and self._bootstrap_config.get("provider", {}).get("worker_ips")
            and len(self.list_live_nodes()) < 2
        ):
            self._print_message(
                "Waiting for a worker node to join (`ray monitor` on the cluster's file shows how it goes)"
            )
            while len(self.list_live_nodes()) < 2:
                time.sleep(1)

    def ensure_connected(self) -> None:
        with self._connect_lock:
            if not (self._connected or self._is_closed):
                self._connect()

    def _connect(self) -> None:
        self._exit_stack.enter_context(patch_environment(NO_TELEMETRY_ENVIRONMENT | WORKER_ENVIRONMENT))
        self._exit_stack.enter_context(ray_private.suppress_node_messages())
        logging_options: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}
        if self.is_local:
            with _use_private_ray(), ray_private.preserve_sigterm_handler(), ray_private.separate_process_groups():
                # Ray counts the GPUs itself, without importing torch. A trial requests only those that torch sees.
                watchdog = start_local_ray(self._print_message, num_cpus=_count_local_cpus(), **logging_options)
            self._exit_stack.enter_context(watchdog)
        else:
            runtime_env: dict[str, Any] = {"env_vars": WORKER_ENVIRONMENT}
            if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:  # a Ray job has sent its code already
                runtime_env["working_dir"] = str(
                    stage_code(Path(self._exit_stack.enter_context(tempfile.TemporaryDirectory())))
                )
            try:
                with ray_private.preserve_sigterm_handler():
                    ray.init(self.address, runtime_env=runtime_env, **logging_options)
            except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
                raise InputError(f"cannot join Ray at {self.address}: {str(error).splitlines()[0]}") from error
        self._exit_stack.callback(ray.shutdown)
        self._connected = True

    def _list_node_types(self) -> list[Node]:
        """Return the autoscaler's node types that declare CPUs, each with its maximum count."""
        groups = ray_private.get_node_groups()
        if not groups and "worker_ips" not in self._bootstrap_config.get("provider", {}):
            groups = [
                (
                    node_type.get("resources", {}),
                    node_type.get("max_workers", 0) + (name == self._bootstrap_config["head_node_type"]),
                )
                for name, node_type in self._bootstrap_config.get("available_node_types", {}).items()
            ]
        # The file's own `max_workers` is for all types together.
        head = self._bootstrap_config.get("available_node_types", {}).get(
            self._bootstrap_config.get("head_node_type"), {}
        )
        remaining_count = self._bootstrap_config.get("max_workers", math.inf)
        if head.get("resources", {}).get("CPU"):
            remaining_count += 1
        nodes = []
        for resources, max_count in groups:
            if resources.get("CPU") and (count := min(1000 if max_count < 0 else max_count, remaining_count)):
                nodes.append(Node.from_resources(resources, count))
                remaining_count -= count
        return nodes


def stage_code(directory: Path) -> Path:
    """Copy the code that is running now into `directory`, for Ray to send to the workers."""
    shutil.copytree(PACKAGE_DIRECTORY, directory / "graphtune", ignore=shutil.ignore_patterns("__pycache__"))
    return directory


@contextmanager
def _use_private_ray() -> Iterator[None]:
    """Make a Ray that starts in this block listen on loopback only and contact no external service."""
    # Ray probes cloud metadata services unless its home holds this file. Its token goes there too.
    home = get_cache_directory() / "ray-home"
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    write_bytes(home / BOOTSTRAP_FILE, b"{}")
    if not (token := home / ".ray" / "auth_token").exists():
        write_bytes(token, secrets.token_hex(32).encode())
        token.parent.chmod(0o700)
        token.chmod(0o600)
    changes = {
        "HOME": str(home),
        "RAY_worker_niceness": "0",  # at Ray's default of 15, other programs starve the workers of CPU time
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(PACKAGE_DIRECTORY.parent), os.environ.get("PYTHONPATH")])),
    }
    if len(os.fsencode(os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR", ""))) > MAX_TEMP_PATH_BYTES:
        changes["RAY_TMPDIR"] = "/tmp"
    with patch_environment(changes), ray_private.use_loopback_only(), ray_private.skip_auxiliary_processes():
        yield


def _is_head() -> bool:
    """Whether the autoscaler that `ray up` starts is running here. Its file stays behind after `ray down`."""
    commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    return any(argument.startswith("--autoscaling-config=") for command in commands for argument in command)


def _count_local_cpus() -> int:
    return max(1, min(os.process_cpu_count() or 1, ray_private.count_container_cpus()))


def _detect_local_node() -> Node:
    gpus, gpu_memory_bytes = 0, DEFAULT_GPU_MEMORY_BYTES
    if shutil.which("nvidia-smi") or shutil.which("rocm-smi"):
        import torch

        gpus = torch.cuda.device_count()
        with suppress(RuntimeError, AssertionError, ValueError):  # a trial reports why the GPU is unusable
            gpu_memory_bytes = min(torch.cuda.get_device_properties(index).total_memory for index in range(gpus))
    return Node(_count_local_cpus(), gpus, gpu_memory_bytes=gpu_memory_bytes)
