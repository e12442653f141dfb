"""Loads a predictor that a flag names, from its source as it is now.

Python keeps one module of each name, so two models' `model.py`, or the `utils.py` beside each, would be
taken for one. Each load therefore has its own set of the modules that come from its folder.
"""

import builtins
import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from jaxeval.errors import InputError

if TYPE_CHECKING:
    from jaxeval.forecast import Predictor

_IN_FILE = re.compile(r"(?P<location>.+?\.py):(?P<name>[^:]+)(:(?P<argument>.*))?")
_IN_MODULE = re.compile(r"(?P<location>([A-Za-z]:[\\/])?[^:]+):(?P<name>[^:]+)(:(?P<argument>.*))?")


class LoadedPredictor(NamedTuple):
    predictor: "Predictor"
    files: list[str]


def named_files(text: str) -> list[str]:
    """The paths that a predictor's name shows: its file, and its factory's argument or the parts of it."""
    if not (parts := _parse(text)):
        return []
    argument = parts["argument"] or ""
    paths = [parts["location"], argument, *re.split(r"[,:;=\s]", argument)]
    return [path for path in dict.fromkeys(paths) if os.path.exists(os.path.expanduser(path))]


def load_predictor(text: str) -> LoadedPredictor:
    """A baseline, `module:function`, or `module:factory:ARGUMENT`, which calls `factory("ARGUMENT")`."""
    from jaxeval.baselines import BASELINES

    if text in BASELINES:
        return LoadedPredictor(BASELINES[text], [])
    if not (parts := _parse(text)):
        raise InputError(
            f"unknown predictor {text!r}: give module:function, or one of {', '.join(BASELINES)}"
        )
    location = parts["location"]
    file = Path(location).expanduser().absolute() if location.endswith(".py") else None
    modules = _OwnModules(file.parent if file else Path.cwd())
    importlib.invalidate_caches()
    try:
        with modules.importing():
            module = modules.run_file(file) if file else importlib.import_module(location)
            found = getattr(module, parts["name"])
            predictor = found if parts["argument"] is None else found(parts["argument"])
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot load predictor {text}: {type(error).__name__}: {error}") from error
    if not callable(predictor):
        raise InputError(f"predictor {text} is a {type(predictor).__name__}, not a function")
    files = (getattr(one, "__file__", None) for one in (module, *modules.loaded.values()))
    return LoadedPredictor(predictor, [path for path in files if path])


def _parse(text: str) -> re.Match[str] | None:
    in_file = _IN_FILE.fullmatch(text)
    if in_file and os.path.isfile(os.path.expanduser(in_file["location"])):
        return in_file
    return _IN_MODULE.fullmatch(text)


class _OwnModules:
    """The modules of one load: those from its folder, and from any folder that it adds to `sys.path`."""

    _current: ClassVar["_OwnModules | None"] = None

    def __init__(self, folder: Path) -> None:
        self.loaded: dict[str, ModuleType] = {}
        self._folders, self._names = [str(folder)], set[str]()
        self._outer_path: list[str] = []
        # An import inside a function runs later, when another load may be the current one.
        self.builtins = {**vars(builtins), "__import__": self._import}

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        if _OwnModules._current is not self:
            if _OwnModules._current:
                _OwnModules._current._withdraw()
            _OwnModules._current, self._outer_path = self, list(sys.path)
            sys.path[:0] = self._folders
            sys.modules.update(self.loaded)
        if self in sys.meta_path:
            yield
            return
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self.loaded |= {name: sys.modules[name] for name in self._names if name in sys.modules}
            self._folders = self._own_folders()

    def run_file(self, file: Path) -> ModuleType:
        name = file.stem
        while name in sys.modules or name in sys.stdlib_module_names:
            name += "_"
        loader = _SourceLoader(name, str(file), self)
        spec = importlib.util.spec_from_file_location(name, file, loader=loader)
        assert spec is not None
        self._names.add(name)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        """Python's import system asks this first. None leaves a module that is not its own to Python."""
        if path is not None and name.partition(".")[0] not in self._names:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None:
            return None
        places = spec.submodule_search_locations or [str(spec.origin)]
        if path is None and not {Path(place).parent.resolve() for place in places} & self._resolved_folders():
            return None
        if isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _SourceLoader(name, spec.loader.path, self)
        elif spec.origin is not None:  # a compiled extension cannot be loaded twice
            return None
        self._names.add(name)
        return spec

    def _own_folders(self) -> list[str]:
        added = [folder for folder in sys.path if folder not in self._outer_path]
        return list(dict.fromkeys([*added, *self._folders]))

    def _resolved_folders(self) -> set[Path]:
        return {Path(folder).resolve() for folder in self._own_folders()}

    def _withdraw(self) -> None:
        for name, module in self.loaded.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
        for folder in self._folders:
            if sys.path.count(folder) > self._outer_path.count(folder):
                sys.path.remove(folder)

    def _import(self, *arguments: object, **options: object) -> ModuleType:
        with self.importing():
            return builtins.__import__(*arguments, **options)  # type: ignore[arg-type]


class _SourceLoader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, modules: _OwnModules) -> None:
        super().__init__(name, path)
        self._modules = modules

    def get_code(self, fullname: str) -> CodeType:
        # Not from __pycache__, which misses an edit that keeps the size and falls in the same second.
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._modules.builtins
        super().exec_module(module)
