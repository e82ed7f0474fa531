"""Node failures on Ray's default (v2) autoscaler, with cluster.yaml, an in-memory provider and a mock GCS."""

import logging
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import click
import pytest
import yaml
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.node_provider import NodeProvider
from ray.autoscaler.v2 import autoscaler as autoscaler_module
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.autoscaler.v2.schema import Stats
from ray.autoscaler.v2.utils import ClusterStatusParser
from ray.core.generated import autoscaler_pb2

from graphtune.errors import RunError
from graphtune.tuner.cluster import ray_private
from graphtune.tuner.cluster.autoscaler_log import AutoscalerLog
from graphtune.tuner.cluster.launch_monitor import POLL_INTERVAL_SECONDS, NodeFailures, NodeLaunchMonitor
from graphtune.tuner.cluster.runtime import RayRuntime
from tests.tuner.processes import PROJECT_ROOT, wait_until

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:ray.autoscaler._private.log_timer")

QUOTA_MESSAGE = "Max spot instance count exceeded"
APT_MESSAGE = "E: Unable to locate package python3.14-venv"


class InMemoryProvider(NodeProvider):
    """Raises `launch_error` if it is set. Otherwise it creates nodes on which apt-get fails."""

    def __init__(self, output_path):
        super().__init__({}, "graphtune")
        self.output_path, self.launch_error, self.launch_count = output_path, None, 0
        self.tags_by_node = {"head": {"ray-node-type": "head", "ray-user-node-type": "head"}}
        self.terminated_nodes = set()

    def non_terminated_nodes(self, tag_filters):
        return list(set(self.tags_by_node) - self.terminated_nodes)

    def is_running(self, node_id):
        return node_id not in self.terminated_nodes

    def is_terminated(self, node_id):
        return node_id in self.terminated_nodes

    def node_tags(self, node_id):
        return self.tags_by_node[node_id]

    def set_node_tags(self, node_id, tags):
        self.tags_by_node[node_id].update(tags)

    def create_node(self, node_config, tags, count):
        if self.launch_error:
            raise self.launch_error
        for _ in range(count):
            self.launch_count += 1
            self.tags_by_node[f"worker-{self.launch_count}"] = dict(tags)

    def terminate_node(self, node_id):
        self.terminated_nodes.add(node_id)

    def get_command_runner(self, *args, **kwargs):
        return Mock(run=self.run_command, run_init=lambda **_: False)

    def run_command(self, command, **options):
        with self.output_path.open("a") as output:  # Ray redirects the output of SSH to this file
            if "apt-get" in command:
                output.write(f"\x1b[31m{APT_MESSAGE}\x1b[0m\r\n" + "Output of another worker\n" * 20)
                raise click.ClickException("SSH command failed.")


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    provider = InMemoryProvider(tmp_path / "monitor.out")
    config = yaml.safe_load((PROJECT_ROOT / "cluster.yaml").read_text()) | {"file_mounts": {}}
    config_reader = Mock(get_cached_autoscaling_config=Mock(return_value=AutoscalingConfig(config)))
    status = autoscaler_pb2.GetClusterStatusReply()
    resource_state = status.cluster_resource_state
    resource_state.node_states.add(
        node_id=b"head", instance_id="head", ray_node_type_name="head", status=autoscaler_pb2.RUNNING
    ).total_resources["node:__internal_head__"] = 1
    resource_state.pending_resource_requests.add(count=1).request.resources_bundle.update({"CPU": 1, "GPU": 1})
    installer = partial(autoscaler_module.ThreadedRayInstaller, install_retry_interval=0)
    monkeypatch.setattr(autoscaler_module, "ThreadedRayInstaller", installer)
    monkeypatch.setattr(autoscaler_module, "_get_node_provider", lambda *_: provider)
    monkeypatch.setattr(autoscaler_module, "get_cluster_resource_state", lambda _: resource_state)
    monkeypatch.setattr(ray_private, "get_log_directory", lambda: tmp_path)
    monkeypatch.setattr("ray.get_runtime_context", Mock())
    monkeypatch.setattr(
        "ray.autoscaler.v2.sdk.get_cluster_status",
        lambda _: ClusterStatusParser.from_get_cluster_status_reply(status, Stats(0)),
    )
    logger, handler = logging.getLogger("ray.autoscaler"), logging.FileHandler(tmp_path / "monitor.log")
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    autoscaler = autoscaler_module.Autoscaler("test", config_reader, Mock(address="127.0.0.1:6379"))
    messages = []
    monitor = NodeLaunchMonitor(RayRuntime(None, print).read_node_failures, messages.append)

    def run_iteration():
        monitor.check_nodes(POLL_INTERVAL_SECONDS, has_workers=False)
        status.autoscaling_state.CopyFrom(autoscaler.update_autoscaling_state())

    yield SimpleNamespace(provider=provider, messages=messages, run_iteration=run_iteration)
    logger.removeHandler(handler)
    logger.setLevel(previous_level)
    handler.close()


def test_the_providers_error_message_is_printed_once_and_ends_the_search(cluster, monkeypatch):
    monkeypatch.setattr("graphtune.tuner.cluster.launch_monitor.LAUNCH_TIMEOUT_SECONDS", 10 * POLL_INTERVAL_SECONDS)
    cluster.provider.launch_error = NodeLaunchException("MaxSpotInstanceCountExceeded", QUOTA_MESSAGE, None)
    with pytest.raises(RunError, match=f"no node has started.*{QUOTA_MESSAGE}"):
        wait_until(cluster.run_iteration, 60)
    assert cluster.messages == [f"A node did not start: gpu: {cluster.provider.launch_error}"]


def test_a_failed_setup_ends_the_search_with_its_output_and_is_ignored_on_resume(cluster, tmp_path):
    with pytest.raises(RunError, match=f"setup failed:\n  {APT_MESSAGE}\n"):
        wait_until(cluster.run_iteration, 60)
    assert cluster.provider.launch_count <= 2  # Ray requests the replacement in the iteration that logs the failure
    assert AutoscalerLog(tmp_path).read_failures() == NodeFailures()


def test_a_partial_line_and_a_rotated_log_are_read(tmp_path):
    log, path = AutoscalerLog(tmp_path), tmp_path / "monitor.log"
    path.write_text("Failed to launch 1 nodes of type gpu: first")
    assert log.read_failures().launch_errors == []
    path.write_text("Failed to launch 1 nodes of type gpu: first error\n")
    assert log.read_failures().launch_errors == ["gpu: first error"]
    path.write_text("Failed to launch 1 nodes of type gpu: second\n")
    assert log.read_failures().launch_errors == ["gpu: second"]
