"""The API reference has every public name, and each has a docstring. This reads the source as mkdocs does."""

import ast
import importlib
import re
from pathlib import Path

import pytest

import jaxeval

ROOT = Path(__file__).parents[1]
PACKAGES = ["", ".av2", ".nuscenes", ".waymo", ".losses", ".pictures", ".data.trajnetpp"]
MODULES_WITHOUT_ALL = ["baselines", "adapters", "adapters.clu", "adapters.nnx", "adapters.torchmetrics"]


def text_of(pages):
    return "\n".join(page.read_text(encoding="utf-8") for page in pages)


REFERENCE = text_of(sorted((ROOT / "docs/reference").glob("*.md")))
LISTED = re.findall(r"^::: (\S+)", REFERENCE, re.M)


def source_of(module):
    path = ROOT.joinpath(*module.split("."))
    files = (path / "__init__.pyi", path / "__init__.py", path.with_suffix(".py"))
    return next((ast.parse(file.read_text(encoding="utf-8")).body for file in files if file.exists()), None)


def docstrings(path):
    """Those of the name and of its public methods, found by following imports."""
    module, name = path.rsplit(".", 1)
    body = source_of(module)
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return docstrings(f"{module}.{node.module}.{name}" if node.level else f"{node.module}.{name}")
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return {name: isinstance(following, ast.Expr) and following.value.value}
        if getattr(node, "name", None) == name:
            methods = node.body if isinstance(node, ast.ClassDef) else []
            return {part.name: ast.get_docstring(part) for part in [node, *public(methods)]}
    raise LookupError(path)


def public(body):
    return [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name[0] != "_"]


def test_every_public_name_is_listed_once():
    packages = [importlib.import_module(f"jaxeval{name}") for name in PACKAGES]
    names = {f"{package.__name__}.{name}" for package in packages for name in package.__all__}
    for module in MODULES_WITHOUT_ALL:
        names |= {f"jaxeval.{module}.{node.name}" for node in public(source_of(f"jaxeval.{module}"))}
    assert not {name for name in names - set(LISTED) if source_of(name) is None}
    assert len(LISTED) == len(set(LISTED))


def test_every_deep_path_in_the_manual_is_listed():
    manual = text_of([ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
    shown = set(re.findall(r"\bjaxeval(?:\.\w+){2,}", manual))
    for module, names in re.findall(r"^from (jaxeval\S*) import (\w+(?:, \w+)*)", manual, re.M):
        shown |= {f"{module}.{name}" for name in names.split(", ") if name not in jaxeval.__all__}
    in_modules = {path for path in shown if source_of(path) is None and source_of(path.rsplit(".", 1)[0])}
    assert in_modules and not in_modules - set(LISTED)


@pytest.mark.parametrize("path", LISTED)
def test_each_listed_name_has_a_docstring(path):
    assert not [name for name, docstring in docstrings(path).items() if not docstring]
