"""Which part of the harness may import which, and where other projects' private names may stand."""

import ast
import graphlib
from pathlib import Path

import pytest

import gpu_suite

ROOT = Path(gpu_suite.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
# Each may import those before it. Modules at the top, such as `errors`, are for all but the pure.
PURE = {"model": set(), "diagnosis": {"model"}, "patching": {"model"}}
LAYERS = "model diagnosis patching launch device watch intervening history orders runner".split()
LAYERS += ["lab", "session", "bisecting", "commands"]


def imports(path, eager=False):
    """Our modules that it imports. `eager`: only at import, and not merely for type checkers."""
    tree = ast.parse(path.read_bytes())
    for node in tree.body if eager else ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "gpu_suite":
            base = node.module.split(".")[1:]
            for alias in node.names:
                inner = ".".join([*base, alias.name])
                yield inner if inner in MODULES else ".".join(base)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    allowed = PURE.get(layer, {*LAYERS[: LAYERS.index(layer)], *(MODULES.keys() - {*LAYERS})})
    wrong = [
        (name, other)
        for name, path in MODULES.items()
        if name.split(".")[0] == layer
        for other in imports(path)
        if other.split(".")[0] not in {layer, *allowed}
    ]
    assert wrong == []


def test_every_package_is_a_layer_and_no_imports_go_round():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(LAYERS)
    graph = {name: set(imports(path, eager=True)) - {name} for name, path in MODULES.items()}
    graphlib.TopologicalSorter(graph).prepare()


def private_names(path):
    """Those of pytest and its plugins. In these packages, only the standard library has others."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("_pytest"):
            yield node.module
        elif isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[1] != "_":
            owner = ast.unparse(node.value)
            own = owner in ("self", "template", "sys", "os", "atexit", "subprocess")
            if not own and node.attr not in ("_replace", "_make", "_asdict"):
                yield f"{owner}.{node.attr}"
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr":
            name = getattr(node.args[1], "value", "")
            if str(name)[:1] == "_" and name[1] != "_" and name not in ("_target", "_initializing"):
                yield name


def test_private_names_of_pytest_and_xdist_stand_in_one_module():
    near_pytest = ("plugin", "gating", "options", "runner", "lab", "session", "bisecting")
    users = {
        name
        for name, path in MODULES.items()
        if name.split(".")[0] in near_pytest and list(private_names(path))
    }
    assert users == {"runner.compat"}
