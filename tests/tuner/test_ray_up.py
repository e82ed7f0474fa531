"""The cluster files, and a real `ray up` on three hosts that share no writable directory."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import botocore.session
import psutil
import pytest
import yaml
from botocore.validate import validate_parameters

import graphtune
from graphtune.tuner.cluster import ray_private
from graphtune.tuner.cluster.runtime import BOOTSTRAP_FILE, RayRuntime
from graphtune.tuner.search.resources import Node
from graphtune.tuner.store.run_directory import Run
from tests.samples import make_custom_network_space, write_csv
from tests.tuner.isolated import run_isolated
from tests.tuner.processes import PROJECT_ROOT, SearchProcess, filter_events, read_log_records, wait_until
from tests.tuner.test_cluster import CUSTOM_BLEND_FLAGS, assert_run_is_complete

HOSTS = {"head": "192.0.2.10", "one": "192.0.2.11", "two": "192.0.2.12"}


def read_cluster_file(name):
    return yaml.safe_load((PROJECT_ROOT / name).read_text())


@pytest.mark.parametrize("name", ["cluster.yaml", "clusters/own-machines.yaml"])
def test_a_cluster_file_fits_rays_schema_and_hides_its_dashboard(name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(read_cluster_file(name))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert all(
        "RAY_worker_niceness=0" in config[f"{node_type}_start_ray_commands"][-1] for node_type in ("head", "worker")
    )


@pytest.mark.parametrize("name", ["cluster.yaml", "clusters/own-machines.yaml"])
def test_file_mounts_contain_the_package_and_exclude_the_virtual_environment(name):
    sources = {PROJECT_ROOT / source for source in read_cluster_file(name)["file_mounts"].values()}
    assert all(source.exists() and not (PROJECT_ROOT / ".venv").is_relative_to(source) for source in sources)
    assert {PROJECT_ROOT / path.name for path in (PROJECT_ROOT / "graphtune").iterdir() if path.is_symlink()} < sources


def test_aws_nodes_fit_ec2s_model_and_the_accounts_set_up():
    config, aws_resources = read_cluster_file("cluster.yaml"), read_cluster_file("clusters/aws-setup.yaml")["Resources"]
    shape = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    head, gpu = (node_type["node_config"] for node_type in config["available_node_types"].values())
    for node in (head, gpu):
        validate_parameters({**node, "MinCount": 1, "MaxCount": 1}, shape)
        assert node["InstanceType"] in shape.members["InstanceType"].enum
    assert head["IamInstanceProfile"]["Name"] == aws_resources["Profile"]["Properties"]["InstanceProfileName"]
    assert "IamInstanceProfile" not in gpu
    assert head["SecurityGroupIds"] == gpu["SecurityGroupIds"] == ["sg-unset"]  # with none, Ray makes an open one
    assert [rule["ToPort"] for rule in aws_resources["Group"]["Properties"]["SecurityGroupIngress"]] == [22]


@pytest.mark.parametrize(("status", "group"), [(0, "sg-0123abcd"), (1, "sg-unset")])
def test_make_aws_deploys_in_the_files_region_and_writes_the_group_only_on_success(tmp_path, status, group):
    (tmp_path / "cluster.yaml").write_text(
        (PROJECT_ROOT / "cluster.yaml").read_text().replace("us-east-1", "eu-west-2")
    )
    (mock := tmp_path / "aws").write_text(f'#!/bin/sh\necho "$@" >> calls; echo sg-0123abcd; exit {status}\n')
    mock.chmod(0o755)
    command = ["make", "-f", PROJECT_ROOT / "Makefile", "aws", "SSH_FROM=192.0.2.1/32"]
    result = subprocess.run(command, cwd=tmp_path, env={"PATH": f"{tmp_path}:{os.defpath}"}, check=False)
    assert bool(result.returncode) == bool(status)
    assert all("--region eu-west-2" in call for call in (tmp_path / "calls").read_text().splitlines())
    nodes = read_cluster_file(tmp_path / "cluster.yaml")["available_node_types"].values()
    assert [node["node_config"]["SecurityGroupIds"] for node in nodes] == [[group]] * 2


def test_the_head_joins_by_itself_and_counts_gpus_that_do_not_exist_yet(tmp_path, monkeypatch):
    import ray
    from ray.autoscaler._private.util import prepare_config

    (tmp_path / BOOTSTRAP_FILE).write_text(yaml.safe_dump(prepare_config(read_cluster_file("cluster.yaml"))))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RAY_ADDRESS")
    monkeypatch.setattr(RayRuntime, "ensure_connected", lambda self: None)
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": {}}])
    monkeypatch.setattr(ray_private, "get_node_groups", list)
    assert RayRuntime(None, print).is_local, "the file was left behind by a cluster that is down"
    with subprocess.Popen(["sh", "-c", "read line", "--autoscaling-config=file"], stdin=subprocess.PIPE):
        runtime = RayRuntime(None, print)
    assert (runtime.address, runtime.list_nodes()) == ("auto", [Node(cpus=4, gpus=1, count=4)])


@pytest.mark.ray_up
def test_a_remote_search_survives_a_client_disconnect_and_a_lost_node(tmp_path):
    assert os.geteuid() == 0, "this test needs root"
    assert all(map(shutil.which, ("sshd", "rsync", "ip"))), "install openssh-server, rsync and iproute2"
    run_isolated(
        f"{__name__}:run_ray_up_scenario", tmp_path, 1200, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    )


def run_shell_script(script):
    subprocess.run(["bash", "-euc", script], check=True)


def start_host(directory, name):
    """Its /tmp, which holds its home, is its own. The checkout's package is hidden, so code must be sent."""
    (home := directory / name / "home").mkdir(parents=True)
    host_directory, path = directory / name, os.environ["PATH"]
    shutil.copy(directory / "key", host_directory / "host_key")
    shutil.copy(directory / "key.pub", host_directory / "authorized_keys")
    (home / ".bashrc").write_text(f"export PATH={path}\n")
    (home / ".bash_profile").write_text(". ~/.bashrc\n")
    (host_directory / "passwd").write_text(
        "root:x:0:0::/tmp/home:/bin/bash\nsshd:x:999:65534::/run/sshd:/usr/sbin/nologin\n"
    )
    (host_directory / "hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"{ip} {host}\n" for host, ip in HOSTS.items())
    )
    (host_directory / "sshd_config").write_text(
        f"HostKey /tmp/host_key\nAuthorizedKeysFile /tmp/authorized_keys\nStrictModes no\nSetEnv PATH={path}\n"
    )
    script = f"""
        until ip link show in-{name} >/dev/null 2>&1; do sleep 0.1; done
        ip link set lo up; ip addr add {HOSTS[name]}/24 dev in-{name}; ip link set in-{name} up; hostname {name}
        mount --bind {host_directory}/passwd /etc/passwd
        mount --bind {host_directory}/hosts /etc/hosts
        mount -t tmpfs none {PROJECT_ROOT}/graphtune; mount -t tmpfs none /dev/shm
        mount -t tmpfs none /run; mkdir /run/sshd
        mount --bind {host_directory} /tmp
        {shutil.which("sshd")} -D -f /tmp/sshd_config -E /tmp/sshd.log & wait
    """
    host = subprocess.Popen(["unshare", "-n", "-p", "-m", "-u", "--kill-child", "--mount-proc", "bash", "-euc", script])
    wait_until(lambda: psutil.Process(host.pid).children())
    run_shell_script(
        f"ip link add to-{name} type veth peer name in-{name} netns {host.pid}; ip link set to-{name} master lan up"
    )
    return host


def run_blend_commands(directory, table, cluster):
    out, space = directory / "blend", make_custom_network_space(directory, blend={"folds": 3})
    with SearchProcess(
        table, out, "--cluster", cluster, "--epochs", 3, space=space, sizes=CUSTOM_BLEND_FLAGS
    ) as search:
        print(search.wait_for_exit())
    assert (list(Run(out).summary["learners"]), Run(out).summary["folds"]) == (["model", "boosting"], 3)
    assert len(graphtune.evaluate(out, 1, cluster=cluster, trust_code=True)["runs"]) == 5
    models = out, graphtune.refit(out, directory / "refitted", cluster=cluster, trust_code=True)
    assert len({float(graphtune.load(model, trust_code=True).predict([("CCO", "O")])[0]) for model in models}) == 2


def run_ray_up_scenario(directory):
    run_shell_script(f"""
        ip link add lan type bridge; ip addr add 192.0.2.1/24 dev lan; ip link set lan up
        ssh-keygen -q -t ed25519 -N '' -f {directory}/key
    """)
    os.environ["RAY_TMPDIR"] = str(directory)
    hosts = {name: start_host(directory, name) for name in HOSTS}
    config = read_cluster_file("clusters/own-machines.yaml")
    # These hosts reach no package index and have the libraries already. The head gets no CPU, so workers must train.
    config |= {
        "auth": {"ssh_user": "root", "ssh_private_key": str(directory / "key")},
        "setup_commands": [],
        "file_mounts": {},
    }
    config["head_start_ray_commands"][-1] += " --num-cpus=0"
    config["worker_start_ray_commands"][-1] += " --num-cpus=1 --num-gpus=1"
    (cluster := directory / "cluster.yaml").write_text(yaml.safe_dump(config))
    run_shell_script(f"ray up -y --no-config-cache {cluster} </dev/null >{directory}/up.log 2>&1")

    table, out = write_csv(directory / "t.csv"), directory / "run"
    run_blend_commands(directory, table, cluster)
    flags = ["--cluster", cluster, "--epochs", "30", "--no-prune", "--trials"]
    with SearchProcess(table, out, *flags, 140) as search:
        search.wait_until(
            lambda records: (
                {record["node"] for record in filter_events(records, "epoch")} == {HOSTS["one"], HOSTS["two"]}
            )
        )
        wait_until(lambda: len(list((out / "tensorboard").glob("*/events*"))) >= 2)
    hosts["two"].kill()
    with SearchProcess(table, out, *flags, 140) as search:
        wait_until(lambda: "Reattaching" in search.log_path.read_text())
        search.wait_until(lambda records: filter_events(records, "reopen"))
        os.killpg(search.driver.pid, signal.SIGINT)
        print(search.wait_for_exit(130))
    assert Run(out).summary["status"] == "interrupted"
    trials = len(filter_events(read_log_records(out), "start")) + 1
    with SearchProcess(table, out, *flags, trials) as search:
        print(search.wait_for_exit())
    assert Run(out).summary["status"] == "complete"
    assert_run_is_complete(out, trials)

    run_shell_script(f"ray down -y {cluster} </dev/null >{directory}/down.log 2>&1")
    time.sleep(1)
    assert not [p for p in psutil.Process(hosts["head"].pid).children(recursive=True) if p.name() == "gcs_server"]
