"""The private names of Ray that graphtune relies on. If one fails after an upgrade, fix ray_private.py."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

from graphtune.tuner.cluster import ray_private

ROOT = Path(__file__).parents[2]
ADVICE = "Ray has changed a private name that tuner/cluster/ray_private.py uses"


@pytest.mark.parametrize(
    "name",
    [
        "ray._private.utils:get_num_cpus",
        "ray._private.node:Node.get_logs_dir_path",
        "ray._private.ray_constants:RAY_DISABLE_FAILURE_SIGNAL_HANDLER",
        "ray._private.state:state.get_cluster_config",
        "ray._private.ray_constants:ENABLE_RAY_CLUSTER",
        "ray._private.ray_constants:ENABLE_RAY_CLUSTERS_ENV_VAR",
        "ray._private.worker:print_to_stdstream",
        "ray.autoscaler.v2.sdk:get_cluster_status",
        "ray.autoscaler.v2.schema:LaunchRequest.details",
        "ray.core.generated.autoscaler_pb2:ClusterConfig.NODE_GROUP_CONFIGS_FIELD_NUMBER",
        "ray.core.generated.autoscaler_pb2:NodeGroupConfig.MAX_COUNT_FIELD_NUMBER",
        "ray.core.generated.autoscaler_pb2:NodeGroupConfig.RESOURCES_FIELD_NUMBER",
    ],
)
def test_ray_still_has_the_name(name):
    try:
        resolve_name(name)
    except (ImportError, AttributeError) as error:
        pytest.fail(f"{ADVICE}: {name}: {error}")


@pytest.mark.parametrize(
    ("caller", "name"),
    [
        ("ray._private.services:get_node_ip_address", "ray_constants.ENABLE_RAY_CLUSTER"),
        ("ray._private.worker:listen_error_messages", "print_to_stdstream("),
        ("ray._private.worker:init", "ray._private.utils.set_sigterm_handler("),
        ("ray._private.services:start_ray_process", "ConsolePopen("),
        ("ray._private.services:start_raylet", "ray._private.utils.get_dashboard_dependency_error("),
        ("ray._private.node:Node.start_head_processes", "self.start_monitor("),
        ("ray._private.node:Node.start_head_processes", "self.start_api_server("),
        ("ray._private.node:Node.start_ray_processes", "self.start_log_monitor("),
    ],
)
def test_ray_still_reads_what_is_patched(caller, name):
    assert name in inspect.getsource(resolve_name(caller)), f"{ADVICE}: {caller} no longer reads {name}"


def test_the_cpu_count_is_the_containers_quota(monkeypatch):
    monkeypatch.delenv("RAY_USE_MULTIPROCESSING_CPU_COUNT", raising=False)
    monkeypatch.setattr("multiprocessing.cpu_count", lambda: 64)
    monkeypatch.setattr("ray._private.utils._get_docker_cpus", lambda: 3.0)
    assert ray_private.count_container_cpus() == 3, ADVICE


def test_no_other_file_uses_a_private_name_of_ray():
    sources = [path for package in ("tuner", "models", "datasets") for path in (ROOT / package).rglob("*.py")]
    file_names = [path.name for path in sources if re.search(r"\bray(\.\w+)*(\.| import )_[a-z]", path.read_text())]
    assert file_names == ["ray_private.py"]
