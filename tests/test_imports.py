"""A light import, and imports that run one way."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import jaxeval
from jaxeval.errors import require

PACKAGE = Path(jaxeval.__file__).parent
_PLUMBING = {"arrays", "errors", "files", "kinematics", "limits", "progress", "registry", "version"}
# Each part imports only parts of earlier layers, and plumbing.
LAYERS = [
    {"drivable", "results"},
    {"metrics", "data"},
    {"losses", "maps", "forecast", "protocols"},
    {"baselines", "scoring", "live", "adapters"},
    {"av1", "av2", "nuscenes", "waymo", "evaluation", "comparison"},
    {"pictures"},
    {"cli"},
    {"__init__", "__main__"},
]
MODULES = {
    ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
}


def is_for_types(node):
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def imports_under(path, *, types_too=True):
    for file in [path] if path.is_file() else path.rglob("*.py"):
        tree = ast.parse(file.read_text(encoding="utf-8"))
        if not types_too:
            tree.body = [node for node in tree.body if not is_for_types(node)]
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)


def test_every_part_imports_from_lower_layers_alone():
    for path in PACKAGE.iterdir():
        if path.suffix == ".py" or (path / "__init__.py").exists():
            level = -1 if path.stem in _PLUMBING else [path.stem in layer for layer in LAYERS].index(True)
            own = {name[1] for name in imports_under(path) if name[0] == "jaxeval" and name[1:]}
            assert own <= _PLUMBING.union(*LAYERS[: max(level, 0)], [path.stem]), path.name


def test_no_module_is_in_a_cycle():
    def module_of(name):
        return next((found for n in (0, 1) if (found := ".".join(name[: len(name) - n])) in MODULES), None)

    graph = {
        module: {module_of(name) for name in imports_under(file, types_too=False)} - {None, module}
        for module, file in MODULES.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_the_data_side_is_free_of_jax():
    assert not any(name[0] == "jax" for name in imports_under(PACKAGE / "data"))


@pytest.mark.parametrize("part", ["evaluation", "comparison", "pictures", "cli"])
def test_the_upper_layers_name_no_benchmark(part):
    names = r"waymo|argoverse|\bav[12]|nuscenes|trajnet|unitraj|eth.?ucy|\bsdd\b|lcas|social.gan"
    for file in (PACKAGE / part).rglob("*.py"):
        assert not re.findall(names, file.read_text(encoding="utf-8"), re.I), file.name


def test_the_library_is_free_of_its_users():
    imported = {name[0] for name in imports_under(PACKAGE, types_too=False)}
    assert not imported & {"benchmarks", "data_prep", "tensorflow", "torch", "torchmetrics"}


def test_the_public_names_load_no_extra_and_define_no_flag(run_python):
    script = """
import sys
from absl import flags
before = set(flags.FLAGS)
import jaxeval
assert "jax" not in sys.modules
for name in jaxeval.__all__:
    getattr(jaxeval, name)
extras = {"pyarrow", "google.protobuf", "matplotlib", "flax", "pandas", "torch"}
print(set(flags.FLAGS) - before, extras & set(sys.modules))
"""
    done = run_python("-c", script)
    assert done.stdout == "set() set()\n", done.stderr


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(ImportError, match=r"pip install '\.\[plot\]'"):
        require("a_package_that_is_not_installed", extra="plot")
