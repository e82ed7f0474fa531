"""GPUs and nodes that are large, full, unusable or late. They are mocks."""

import weakref
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

import graphtune
from graphtune.errors import RunError, is_out_of_memory
from graphtune.models import device
from graphtune.models.family import get_family
from graphtune.models.prediction.saved_model import translate_load_errors
from graphtune.tuner.cluster.launch_monitor import LAUNCH_TIMEOUT_SECONDS, NodeFailures, NodeLaunchMonitor
from graphtune.tuner.search.options import SearchOptions
from graphtune.tuner.search.plan import SearchInputs
from graphtune.tuner.search.resources import Node, choose_trial_resources
from tests.samples import write_csv
from tests.tuner.in_process import search_in_process, use_in_process_worker, write_small_blend_space
from tests.tuner.processes import UNBLENDED_SPACE


@pytest.mark.parametrize(
    ("gpu_model", "core_count", "memory_bytes", "expected_slots"),
    [("H100", 16, 1e8, 16), ("H100", 16, 9e9, 8), ("L4", 4, 1e8, 4), ("T4", 64, 1e8, 14), ("L4", 4, 1e11, 1)],
)
def test_a_gpu_takes_as_many_trials_as_its_memory_and_the_cores_allow(
    gpu_model, core_count, memory_bytes, expected_slots
):
    nodes = [Node.from_resources({"CPU": core_count, "GPU": 1, f"accelerator_type:{gpu_model}": 1})]
    assert choose_trial_resources(nodes, memory_bytes, None, None).count_slots(nodes) == expected_slots


def test_the_memory_estimate_bounds_the_tensors_saved_for_backward(tmp_path):
    saved_tensors, byte_counts = weakref.WeakValueDictionary(), []

    def record_tensor(tensor):
        tensor = tensor.detach()
        saved_tensors[tensor.untyped_storage().data_ptr()] = tensor
        byte_counts.append(sum(saved.untyped_storage().nbytes() for saved in saved_tensors.values()))
        return tensor

    table = write_csv(tmp_path / "t.csv")
    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        _, worker = search_in_process(space=UNBLENDED_SPACE, data=table, epochs=1, out=tmp_path / "run")
    training = worker.trials[0]
    estimated_bytes = get_family("cgib").estimate_memory_bytes(training.config, training.shards)
    # The estimate also covers gradients, the optimizer's state and the allocator's overhead.
    assert max(byte_counts) < estimated_bytes < 5 * max(byte_counts)


def test_the_trial_count_scales_with_slots_unless_the_search_is_complete(tmp_path):
    options = {
        "space": write_small_blend_space(tmp_path),
        "data": write_csv(tmp_path / "t.csv"),
        "out": tmp_path / "run",
        "epochs": 2,
    }

    def build_plans():
        inputs = SearchInputs.from_options(SearchOptions(**options, learners="cgib"))
        return [
            inputs.build_plan([node]) for node in (Node(1, 0), Node(2, 0), Node(16, 1, 1, 80e9), Node(16, 1, 8, 80e9))
        ]

    assert [plan.trial_count for plan in build_plans()] == [24, 24, 140, 140]
    assert len({plan.manifest.model_dump_json() for plan in build_plans()}) == 1
    search_in_process(**options, learners="cgib", trials=4)
    assert {plan.trial_count for plan in build_plans()} == {4}


def test_a_gpu_that_torch_cannot_use_stops_a_trial_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(device, "GPU_DRIVER_PATHS", [tmp_path])
    monkeypatch.setattr(
        torch.nn, "Linear", Mock(side_effect=RuntimeError("The NVIDIA driver on your system is too old"))
    )
    with pytest.raises(RunError, match=r"driver on your system is too old.*--gpus-per-trial 0"):
        device.verify_gpu_device()


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
    ],
)
def test_out_of_memory_is_not_reported_as_a_damaged_model(error):
    assert is_out_of_memory(error)
    assert not is_out_of_memory(torch.AcceleratorError("CUDA error: an illegal memory access was encountered"))
    with pytest.raises(RunError, match="too little memory"), translate_load_errors(Path("model")):
        raise error


def test_no_gpu_per_trial_keeps_testing_off_the_gpu_too(tmp_path, monkeypatch):
    monkeypatch.setattr(
        device, "torch", Mock(wraps=torch, backends=torch.backends, cuda=Mock(is_available=lambda: True))
    )
    run, _ = search_in_process(
        space=write_small_blend_space(tmp_path),
        data=write_csv(tmp_path / "t.csv"),
        out=tmp_path / "run",
        gpus_per_trial=0,
    )
    with use_in_process_worker():
        assert graphtune.evaluate(run.path, 1, gpus_per_trial=0, quiet=True)["test"]
    assert device.get_inference_device() == "cuda"


def test_launch_errors_are_printed_once_and_time_out_only_without_workers():
    errors, messages = [], []
    monitor = NodeLaunchMonitor(lambda: NodeFailures(errors), messages.append)
    monitor.check_nodes(2 * LAUNCH_TIMEOUT_SECONDS, has_workers=False)  # a queued request is not an error
    errors.append("gpu: MaxSpotInstanceCountExceeded")
    monitor.check_nodes(2 * LAUNCH_TIMEOUT_SECONDS, has_workers=True)
    monitor.check_nodes(60, has_workers=False)
    assert messages == ["A node did not start: gpu: MaxSpotInstanceCountExceeded"]
    with pytest.raises(RunError, match="MaxSpotInstanceCountExceeded"):
        monitor.check_nodes(LAUNCH_TIMEOUT_SECONDS, has_workers=False)


def test_a_node_declared_as_an_80_gb_a100_has_80_gb():
    assert (
        Node.from_resources({"GPU": 1, "accelerator_type:A100": 1, "accelerator_type:A100-80G": 1}).gpu_memory_bytes
        == 80e9
    )


def test_the_training_step_includes_an_outer_product_and_an_optimiser_update():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        device.run_training_step.__wrapped__("cpu")
    assert any(event.name == "aten::bmm" and event.input_shapes[0][2] == 1 for event in profile.events())
    assert any("adam" in event.name or "addcdiv" in event.name for event in profile.events())


@pytest.mark.skipif(not torch.backends.python_native.triton.available, reason="this torch build has no Triton")
@pytest.mark.parametrize("create_context", [device.disable_triton_kernels, lambda: device.set_gpu_allowed(True)])
def test_the_triton_override_of_bmm_is_removed_and_then_restored(create_context):
    def has_override():
        return "torch/_native" in torch._C._dispatch_dump("aten::bmm")

    assert has_override()
    with create_context():
        with create_context():
            assert not has_override()
        assert not has_override()
    assert has_override()
