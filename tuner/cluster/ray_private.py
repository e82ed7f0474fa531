"""Every use of Ray's private names. tests/tuner/test_ray_private.py fails if a release of Ray changes one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import DEFAULT, patch

from graphtune.tuner.process_state import patch_environment


def count_container_cpus() -> int:
    """Return Ray's CPU count, which respects a container's quota."""
    from ray._private.utils import get_num_cpus

    with patch_environment({"RAY_DISABLE_DOCKER_CPU_WARNING": "1"}):
        return int(get_num_cpus())


def get_node_groups() -> list[tuple[dict[str, float], int]]:
    """Return the resources and maximum count (-1 for no limit) of each node type of the autoscaler."""
    from ray._private.state import state

    config = state.get_cluster_config()
    return [(dict(group.resources), group.max_count) for group in config.node_group_configs] if config else []


def get_launch_errors(address: str) -> list[str]:
    """Return the failed launch requests that have a cause. For AWS, Ray leaves the text after the request ID empty."""
    from ray.autoscaler.v2.sdk import get_cluster_status

    errors = (
        f"{launch.ray_node_type_name}: {launch.details}" for launch in get_cluster_status(address).failed_launches
    )
    return [error for error in errors if not error.rstrip().endswith(":")]


def get_log_directory() -> Path:
    """Return the directory of Ray's logs on the driver's node."""
    from ray._private.worker import global_worker

    assert global_worker.node, "Ray is not connected"
    return Path(global_worker.node.get_logs_dir_path())


@contextmanager
def preserve_sigterm_handler() -> Iterator[None]:
    """Prevent `ray.init` in this block from installing its two SIGTERM handlers, in Python and in C++."""
    with (
        patch("ray._private.utils.set_sigterm_handler", lambda handler: None),
        patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


@contextmanager
def separate_process_groups() -> Iterator[None]:
    """Start Ray's processes outside the driver's process group.

    `timeout` sends SIGTERM to the whole group, and the driver needs Ray's processes until it has stopped the trials.
    """
    from ray._private import services

    with patch.object(services, "ConsolePopen", partial(services.ConsolePopen, process_group=0)):
        yield


@contextmanager
def skip_auxiliary_processes() -> Iterator[None]:
    """A Ray that starts in this block has no autoscaler, log forwarder or dashboard, and a minimal agent.

    One machine needs none of them, and each takes a second or more of CPU time to start.
    """
    from ray._private.node import Node

    with (
        patch.multiple(Node, start_monitor=DEFAULT, start_log_monitor=DEFAULT, start_api_server=DEFAULT),
        patch("ray._private.utils.get_dashboard_dependency_error", ImportError),
    ):
        yield


@contextmanager
def use_loopback_only() -> Iterator[None]:
    """A Ray that starts in this block listens on loopback, and on no other address."""
    from ray._private import ray_constants

    # New processes read the variable. This one read it when Ray was imported, which may be long ago.
    with (
        patch_environment({ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        yield


@contextmanager
def suppress_node_messages() -> Iterator[None]:
    """Suppress Ray's long output about a lost node, which ignores the log level. The executor reports the loss."""
    with patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None):
        yield
