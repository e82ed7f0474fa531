import os
from unittest.mock import patch

import pytest
import torch
from hypothesis import HealthCheck, settings

from graphtune.models.nn.pyg import import_torch_geometric
from graphtune.models.pairs.assessment import baselines

import_torch_geometric()
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """Schedule the slowest files first, to balance the test processes."""
    slow = ("test_search.py", "test_cluster.py", "test_project.py", "test_catalogue.py", "test_device.py")
    items.sort(key=lambda item: (*slow, item.path.name).index(item.path.name))


@pytest.fixture(scope="session", autouse=True)
def isolate_environment(tmp_path_factory):
    """No test reads the user's cache, and none joins the user's cluster."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("GRAPHTUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setenv("RAY_ADDRESS", "local")
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def shorten_fingerprint_baseline():
    """At its full length, it takes most of the time of a small search. test_shortcuts.py tests that length."""
    with patch.multiple(baselines, MAX_STEPS=20, MAX_EPOCHS=2):
        yield


@pytest.fixture
def public_data():
    if not os.environ.get("GRAPHTUNE_DATA"):
        pytest.skip("GRAPHTUNE_DATA is not set")
