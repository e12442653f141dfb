"""A light import, and imports that run one way."""

import ast
from pathlib import Path

import pytest

import jaxeval
from jaxeval.errors import require

PACKAGE = Path(jaxeval.__file__).parent
_PLUMBING = {"arrays", "errors", "files", "limits", "progress", "registry", "kinematics", "version"}
_PLUMBING |= {"drivable"}
MAY_IMPORT = {
    "metrics": set(),
    "drivable": set(),
    "data": set(),
    "results": set(),
    "losses": {"metrics"},
    "protocols": {"metrics", "results"},
}


def imports_under(path):
    for file in [path] if path.is_file() else path.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_run_one_way(part):
    own = {name[1] for name in imports_under(PACKAGE / part) if name[0] == "jaxeval"}
    assert own <= MAY_IMPORT[part] | _PLUMBING | {part}


def test_the_library_is_free_of_its_users():
    assert not {name[0] for name in imports_under(PACKAGE)} & {
        "benchmarks",
        "data_prep",
        "tensorflow",
        "torch",
    }


def test_the_public_names_load_no_extra_and_define_no_flag(run_python):
    script = """
import sys
from absl import flags
before = set(flags.FLAGS)
import jaxeval
assert "jax" not in sys.modules
for name in jaxeval.__all__:
    getattr(jaxeval, name)
extras = {"pyarrow", "google.protobuf", "matplotlib", "flax", "pandas"}
print(set(flags.FLAGS) - before, extras & set(sys.modules))
"""
    done = run_python("-c", script)
    assert done.stdout == "set() set()\n", done.stderr


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(ImportError, match=r"pip install '\.\[parquet\]'"):
        require("a_package_that_is_not_installed", extra="parquet")
