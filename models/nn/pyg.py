"""Imports PyTorch Geometric, whose latest release calls a function that torch 2.16 has removed."""

import importlib
from unittest.mock import patch

import torch


def import_torch_geometric() -> None:
    """Call this before any `import torch_geometric`.

    PyG 2.8 passes two dataclasses to `torch.jit.script` on import. They work without being compiled.
    """
    with patch.object(torch.jit, "script", lambda compiled: compiled, create=True):
        importlib.import_module("torch_geometric")
