import ast
import inspect
import shutil

from support import ROOT, run_python

import frcnn_data as fd

PARTS = ["core", "geometry", "sources", "images", "annotations", "proposals", "transforms", "roidb"]
PARTS += ["report", "scoring", "indexed", "samplers", "loader", "adapters", "config", "cli"]


def nodes_in(folder):
    return [(path, node) for path in (ROOT / folder).rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


def test_every_folder_of_the_package_has_its_place():
    assert {path.parent.name for path in (ROOT / "frcnn_data").glob("*/__init__.py")} == set(PARTS)


def test_only_the_roidb_touches_its_columns():
    users = {path for path, node in nodes_in("frcnn_data") if getattr(node, "attr", "") == "columns"}
    assert {path.relative_to(ROOT).parts[1] for path in users} == {"roidb"}


def test_no_test_module_imports_another():
    imported = [getattr(node, "module", None) or "" for _, node in nodes_in("tests")]
    imported += [node.name for _, node in nodes_in("tests") if isinstance(node, ast.alias)]
    assert "support" in imported
    assert not [name for name in imported if name.rpartition(".")[2].startswith("test_")]


def test_every_public_name_and_method_has_a_docstring():
    public = {name: getattr(fd, name) for name in fd.__all__}
    for name, kind in list(public.items()):
        members = inspect.getmembers(kind) if inspect.isclass(kind) else ()
        for key, member in members:
            member = getattr(member, "fget", member)
            if (
                key[0] != "_"
                and callable(member)
                and (getattr(member, "__module__", "") or "").startswith("frcnn_data")
            ):
                public[f"{name}.{key}"] = member
    assert len(public) > 200
    assert not [name for name, member in public.items() if not inspect.getdoc(member)]


def test_each_part_imports_only_those_before_it():
    package = ROOT / "frcnn_data"
    for path in package.rglob("*.py"):
        place = path.relative_to(package).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(place) and place[0] in PARTS:
                target = (node.module or node.names[0].name).split(".")[0]
                assert target == "__version__" or PARTS.index(target) <= PARTS.index(place[0]), (
                    f"{path} imports {target}"
                )


def test_every_public_name_exists():
    assert all(getattr(fd, name).__name__ == name for name in fd.__all__)


def test_help_precompute_and_check_do_not_wait_for_torch(sources, tmp_path):
    flags = [f"--{key}={path}" for key, path in sources.items()]
    script = f"""
import sys
from frcnn_data.cli.main import main
assert "numpy" not in sys.modules
assert main(["precompute", *{flags}, "--out={tmp_path}"]) == main(["check", *{flags}]) == 0
print("torch" in sys.modules)
"""
    assert run_python("-c", script).endswith("False\n")


def test_kernels_work_with_nowhere_to_cache_them(tmp_path):
    shutil.copytree(ROOT / "frcnn_data", tmp_path / "frcnn_data", ignore=shutil.ignore_patterns("__pycache__"))
    blocker = tmp_path / "frcnn_data/core/__pycache__"
    blocker.touch()  # a file where the folder would go, which stops root too
    script = "from frcnn_data.core import seeds; print(seeds.uniform.stats.cache_path, 0 <= seeds.uniform(1, 2) < 1)"
    environment = {"HOME": str(blocker), "XDG_CACHE_HOME": str(blocker), "NUMBA_CACHE_DIR": ""}
    assert run_python("-c", script, cwd=tmp_path, env=environment) == "None True\n"
