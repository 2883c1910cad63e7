"""The package's imports point one way. Those for type checking and those inside functions count too."""

import ast
import graphlib
from importlib.util import resolve_name

import pytest

from support import ROOT

SOURCE = ROOT / "worker/python"
# This one module is a layer above emberps.torch.
LIGHTNING = SOURCE / "emberps/lightning.py"


def import_graph():
    """Maps each module of the package, stubs included, to the modules of the package that it imports."""
    files = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
        for pattern in ("emberps/**/*.py", "emberps/**/*.pyi")
        for path in SOURCE.glob(pattern)
    }
    return {module: set(imports_of(path, files)) & files.keys() for module, path in files.items()}


def imports_of(path, modules):
    package = ".".join(path.parent.relative_to(SOURCE).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                # `from emberps import _native` needs that submodule, and nothing from the package's __init__.py.
                submodule = f"{base}.{alias.name}"
                yield submodule if submodule in modules else base


def test_no_imports_form_a_cycle():
    graph = import_graph()
    assert "emberps._native" in graph["emberps._client"]
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_the_core_never_imports_torch():
    core = [path for path in (SOURCE / "emberps").iterdir() if path.suffix in (".py", ".pyi") and path != LIGHTNING]
    assert core
    modules = import_graph()
    assert [
        (path.name, name) for path in core for name in imports_of(path, modules) if "torch" in name.split(".")
    ] == []


def test_nothing_imports_lightning_but_its_own_layer():
    below = [path for path in SOURCE.glob("emberps/**/*.py") if path != LIGHTNING]
    modules = import_graph()
    assert "emberps.torch._snapshot" in modules["emberps.lightning"]
    assert [(path.name, name) for path in below for name in imports_of(path, modules) if "lightning" in name] == []
