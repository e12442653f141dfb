"""Watches the Python state that a predictor can reach, for what two equal traces would not show.

A sampler that tosses a coin gives the same trace half of the time, but its generator moves on. And one that
splits a key of its own is left holding a tracer, which would break every later call.
"""

import gc
import random
import sys
import types
from collections.abc import Iterable, Iterator
from typing import cast

import jax
import numpy as np

_MOST_OBJECTS, _LONGEST = 4096, 256  # state lies near the predictor, and not inside its data
_LIBRARIES = sys.stdlib_module_names | {"jax", "jaxlib", "jaxeval", "numpy", "torch", "flax", "equinox"}
_PLAIN = (str, bytes, int, float, types.NoneType, np.ndarray, jax.Array)


class ReachableState:
    """The generators, attributes, globals and closures that a predictor reaches, as they are now."""

    def __init__(self, predictor: object) -> None:
        self._objects, seen = [predictor], {id(predictor)}
        for found in self._objects:
            if len(seen) > _MOST_OBJECTS:
                break
            for part in _parts(found):
                if id(part) not in seen and not issubclass(type(part), _PLAIN):
                    seen.add(id(part))
                    self._objects.append(part)
        holders = {id(holder): holder for holder in map(_holder, self._objects) if holder is not None}
        self._saved = [(holder, _slots(holder)) for holder in holders.values()]

    def draws(self) -> list[object]:
        """A value that changes whenever one of its generators, or a global one, is drawn from."""
        legacy = cast(tuple, np.random.get_state())  # noqa: NPY002
        states: list[object] = [random.getstate(), legacy[1].tobytes(), legacy[2:]]
        torch = sys.modules.get("torch")
        for found in [*self._objects, *([torch.default_generator] if torch else [])]:
            if type(found) is np.random.Generator:
                states.append(str(found.bit_generator.state))
            elif type(found) is np.random.RandomState:
                states.append(str(found.get_state(legacy=False)))
            elif type(found) is random.Random:
                states.append(found.getstate())
            elif torch and type(found) is torch.Generator:
                states.append(found.get_state().numpy().tobytes())  # type: ignore[attr-defined]
        return states

    def remove_tracers(self) -> bool:
        """Puts back whatever a trace replaced with a tracer, and says whether there was any."""
        leaked = False
        for holder, saved in self._saved:
            for name, value in _slots(holder).items():
                if value is saved.get(name) or not _holds_tracer(value):
                    continue
                leaked = True
                if isinstance(holder, types.CellType):
                    holder.cell_contents = saved.get(name)
                elif isinstance(holder, list):
                    holder[:] = saved.values()
                elif isinstance(holder, type):
                    setattr(holder, name, saved.get(name))
                elif name in saved:
                    holder[name] = saved[name]
                else:
                    del holder[name]
        return leaked


_Holder = dict | list | types.CellType | type


def _holder(found: object) -> _Holder | None:
    """Where an assignment by `found`, or to it, would land."""
    if isinstance(found, types.FunctionType):
        return found.__globals__ if _is_users(found.__module__) else None
    if isinstance(found, types.ModuleType):
        return vars(found) if _is_users(found.__name__) else None
    if isinstance(found, type):
        return found if _is_users(found.__module__) else None
    if isinstance(found, dict | list):
        return found if len(found) <= _LONGEST else None
    return found if isinstance(found, types.CellType) else _attributes(found)


def _slots(holder: _Holder) -> dict:
    if isinstance(holder, types.CellType):
        return dict(enumerate(gc.get_referents(holder)))
    if isinstance(holder, list):
        return dict(enumerate(holder))
    return dict(vars(holder) if isinstance(holder, type) else holder)


def _parts(found: object) -> Iterable[object]:
    if isinstance(found, types.FunctionType):
        names = _names(found.__code__) if _is_users(found.__module__) else ()
        used = [found.__globals__.get(name) for name in names]
        return [*used, *(found.__closure__ or ()), found.__defaults__, found.__kwdefaults__, vars(found)]
    if isinstance(found, types.ModuleType):
        return list(vars(found).values())[:_LONGEST] if _is_users(found.__name__) else ()
    if isinstance(found, type):
        return [*vars(found).values(), *found.__bases__] if _is_users(found.__module__) else ()
    if isinstance(found, dict | list | tuple | set) and len(found) > _LONGEST:
        return ()
    return [_attributes(found), *gc.get_referents(found)]


def _attributes(found: object) -> dict | None:
    return getattr(found, "__dict__", None) if type(found).__dictoffset__ else None


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_users(module: str | None) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES


def _holds_tracer(value: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))
