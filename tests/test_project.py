"""The package as it is installed, and the manual as it is followed."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

from graphtune.registry import FAMILIES
from graphtune.search_spaces.schema import load_space
from tests.samples import read_csv

ROOT = Path(__file__).parents[1]
SHARED_MODULES = {"errors", "migrations", "output_paths", "registry", "storage"}
ALLOWED_IMPORTS = {
    "tuner": {"models", "datasets", "search_spaces"},
    "models": {"datasets"},
    "datasets": set(),
    "search_spaces": set(),
}


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def iterate_imports(path):
    """The parts after `graphtune` of all that a file imports from it."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = (f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".").split(".") for alias in node.names)
            yield from (name[1:] for name in names if name[0] == "graphtune" and name[1:])


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_imports_point_one_way_and_only_a_family_imports_its_own_code(package):
    for path in (ROOT / package).rglob("*.py"):
        imported_names = list(iterate_imports(path))
        assert {name[0] for name in imported_names} - {package, *SHARED_MODULES} <= ALLOWED_IMPORTS[package], path
        assert {name[1] for name in imported_names if name[0] == "models"} & set(FAMILIES) <= {path.parent.name}, path


def build_import_graph(root):
    """Map each module to those that it imports anywhere in its file. A module is the tuple of its name's parts."""
    paths = {
        tuple(part for part in path.relative_to(root).with_suffix("").parts if part != "__init__"): path
        for package in ALLOWED_IMPORTS
        for path in (root / package).rglob("*.py")
    }
    graph = {}
    for module, path in paths.items():
        # `from a.b import c` imports the module a.b.c if it exists, and otherwise a.b.
        imported_modules = {tuple(name if tuple(name) in paths else name[:-1]) for name in iterate_imports(path)}
        graph[module] = imported_modules & paths.keys()
    return graph


def find_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return [".".join(module) for module in reversed(error.args[1])]
    return None


def test_function_level_and_type_checking_imports_count_towards_a_cycle(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/a.py").write_text("def load_b():\n    from graphtune.models import b")
    (tmp_path / "models/b.py").write_text("if TYPE_CHECKING:\n    from graphtune.models.a import load_b")
    assert set(find_cycle(build_import_graph(tmp_path))) == {"models.a", "models.b"}


def test_no_import_cycle_exists_between_files():
    assert find_cycle(build_import_graph(ROOT)) is None


def test_no_import_cycle_exists_between_the_tuners_subpackages():
    graph = {}
    for module, imported_modules in build_import_graph(ROOT).items():
        if module[0] == "tuner":
            graph.setdefault(module[:2], set()).update({name[:2] for name in imported_modules} - {module[:2]})
    assert find_cycle(graph) is None


def test_every_link_in_the_manual_leads_to_a_page_and_a_heading():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        prose = re.sub(r"(?s)```.*?```", "", page.read_text())  # a SMILES can look like a link
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / name if name else page
            assert target.is_file(), page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            assert anchor in {"", *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)}, page


@pytest.fixture
def source(tmp_path):
    ignore = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    return shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignore)


def test_the_wheel_build_fails_in_a_clone_without_symbolic_links(source, tmp_path):
    link = source / "graphtune" / "models"
    link.unlink()
    link.write_text("../models")  # what git checks out with core.symlinks=false
    command = [sys.executable, "-m", "build", "--no-isolation", "--wheel", "-o", tmp_path, source]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode != 0
    assert "graphtune/models must be a symbolic link" in result.stdout
    assert not list(tmp_path.glob("*.whl"))


def test_the_wheel_holds_all_of_graphtune_and_nothing_else(source, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source], check=True, capture_output=True
    )
    names = {name for name in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist() if ".dist-info/" not in name}
    package_files = {
        f"graphtune/{path.relative_to(source)}" for name in ALLOWED_IMPORTS for path in (source / name).rglob("*.*")
    }
    assert names == package_files | {f"graphtune/{path.name}" for path in (source / "graphtune").glob("*.*")}


def test_the_tutorial_runs_as_written(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(
        ["bash", "-ec", "\n".join(read_code_blocks("tutorial.md", "sh"))], cwd=tmp_path, env=environment, check=True
    )
    subprocess.run([sys.executable, "-c", *read_code_blocks("tutorial.md", "python")], cwd=tmp_path, check=True)
    predictions = read_csv(tmp_path / "predictions.csv")
    assert sum((float(row["prediction"]) > 0.5) == (row["target"] == "1") for row in predictions) > 0.8 * len(
        predictions
    )
    assert read_csv(tmp_path / "hits.csv")[0]["second_name"] == "aniline"
    assert "<svg" in (tmp_path / "core.svg").read_text()
    curve = {float(row["x1"]): float(row["prediction"]) for row in read_csv(tmp_path / "curve.csv")}
    assert list(curve) == [step / 10 for step in range(11)]
    assert [curve[0], curve[0.5], curve[1]] == pytest.approx([1.5, -2, -5.5], abs=0.2)


def test_the_manuals_space_loads(tmp_path):
    (tmp_path / "custom.yaml").write_text(*read_code_blocks("extending.md", "yaml"))
    assert load_space(str(tmp_path / "custom.yaml")).grid["dim"] == [16, 32]
