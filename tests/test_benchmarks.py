"""Each benchmark imports, and the functions and commands that it names in strings exist."""

import ast
import pkgutil
import re
import subprocess
import sys

from benchmarks.accuracy import explanations
from tests.tuner.processes import PROJECT_ROOT

PATHS = sorted((PROJECT_ROOT / "benchmarks").rglob("*.py"))


def test_every_module_imports():
    """In a new process, since conftest.py has already imported PyG in this one."""
    names = [".".join(path.relative_to(PROJECT_ROOT).with_suffix("").parts) for path in PATHS]
    subprocess.run([sys.executable, "-c", f"import {', '.join(names)}"], cwd=PROJECT_ROOT, check=True)


def test_every_function_path_in_a_string_resolves():
    nodes = [node for path in PATHS for node in ast.walk(ast.parse(path.read_text()))]
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    function_paths = [string for string in strings if re.fullmatch(r"benchmarks[\w.]+:\w+", string)]
    assert function_paths
    for function_path in function_paths:
        assert callable(pkgutil.resolve_name(function_path))


def test_the_explanation_checks_are_those_of_the_usage_text():
    assert list(explanations.CHECKS) == re.findall(r"^(\w+) (?:RUN|FILE) ", explanations.__doc__, re.MULTILINE)
