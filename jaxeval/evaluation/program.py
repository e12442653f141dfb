"""A traced computation as a value: two programs are equal only if they compute the same thing."""

import functools
import hashlib
import os
import types
from collections.abc import Hashable, Sequence

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun
from jax.extend.linear_util import WrappedFun

import jaxeval

_LIBRARIES = tuple(os.path.dirname(str(package.__file__)) + os.sep for package in (jax, jaxeval))
_FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial, WrappedFun)
_CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")
# A reduction's computation is also in its jaxpr, and a checkpoint's policy changes no value.
_NO_SAY_IN_THE_VALUE = ("computation", "policy")


class Program:
    """A jaxpr whose outermost constants are arguments, so that new weights can reuse its compiled code.

    Attributes:
        jaxpr: Its operations.
        text: Each operation, wire, literal and inner constant. A printed jaxpr would round or omit some.
        calls_python: It has a callback or another effect.
        may_be_cached: It holds a user's function that JAX traces only once, such as the body of a `jit`.
    """

    def __init__(self, traced: ClosedJaxpr, outputs: jax.tree_util.PyTreeDef) -> None:
        self.jaxpr, self._outputs = traced.jaxpr, outputs
        reader = _Reader()
        reader.read_jaxpr(traced.jaxpr, trusted=False)
        self.text = (outputs, np.array(reader.codes).tobytes(), *reader.words)
        self.calls_python = reader.has_callback or bool(traced.effects)
        self.may_be_cached = reader.may_be_cached
        # There is no telling what a Python function does, so a program that holds one equals no other.
        self._key = object() if reader.has_function else self.text
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self._key == other._key

    def __call__(self, constants: Sequence[jax.Array | np.ndarray], *arguments: object) -> object:
        run = jaxpr_as_fun(ClosedJaxpr(self.jaxpr, constants))
        return jax.tree.unflatten(self._outputs, run(*jax.tree.leaves(arguments)))


def contents(array: object) -> Hashable:
    """Equal for arrays with the same type, shape and bits."""
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return array.dtype, contents(jax.random.key_data(array))
    values = np.asarray(array)
    return values.dtype, values.shape, hashlib.sha256(values.tobytes()).digest()


class _Reader:
    """Spells out a jaxpr as a list of codes, each of which stands for one of a few distinct words."""

    def __init__(self) -> None:
        self.codes: list[int] = []
        self.words: dict[Hashable, int] = {}
        self.has_callback = self.has_function = self.may_be_cached = False

    def read_jaxpr(self, jaxpr: Jaxpr, *, trusted: bool) -> None:
        places: dict[Var, int] = {}

        def read_variables(variables: Sequence[Var | Literal]) -> None:
            self._write(len(variables))
            for variable in variables:
                if isinstance(variable, Literal):
                    self._write((variable.aval, contents(variable.val)))
                elif variable in places:
                    self.codes.append(-1 - places[variable])
                else:
                    places[variable] = len(places)
                    self._write(variable.aval)

        read_variables(jaxpr.constvars)
        read_variables(jaxpr.invars)
        self._write(len(jaxpr.eqns))
        for equation in jaxpr.eqns:
            read_variables(equation.invars)
            self._read_operation(equation, trusted=trusted or _from_library(equation))
            read_variables(equation.outvars)
        read_variables(jaxpr.outvars)

    def _read_operation(self, equation: JaxprEqn, *, trusted: bool) -> None:
        parameters = equation.params
        if equation.primitive.name in _CUSTOM_DERIVATIVES:  # their rules have no say in the value
            parameters = {"call_jaxpr": parameters["call_jaxpr"]}
        self._write((equation.primitive, *parameters))
        for name, value in parameters.items():
            if name == "callback":
                self.has_callback = True
            elif name not in _NO_SAY_IN_THE_VALUE:
                self._read_value(value, trusted=trusted)

    def _read_value(self, value: object, *, trusted: bool) -> None:
        if isinstance(value, ClosedJaxpr | Jaxpr):
            self.may_be_cached |= not trusted
            self._write(tuple(map(contents, getattr(value, "consts", ()))))
            self.read_jaxpr(value.jaxpr if isinstance(value, ClosedJaxpr) else value, trusted=trusted)
        elif isinstance(value, tuple | list):
            self._write(len(value))
            for item in value:
                self._read_value(item, trusted=trusted)
        elif isinstance(value, float | np.ndarray | np.generic | jax.Array):
            self._write(contents(value))
        elif isinstance(value, _FUNCTIONS) or not isinstance(value, Hashable):
            self.has_function = True
        else:
            self._write(value)

    def _write(self, word: Hashable) -> None:
        self.codes.append(self.words.setdefault((type(word), word), len(self.words)))


def _from_library(equation: JaxprEqn) -> bool:
    """Whether whatever it holds is the code of JAX or jaxeval, which reads no state of the user's."""
    name = equation.primitive.name
    if name != "jit" and name not in _CUSTOM_DERIVATIVES:
        return name.startswith("scatter")
    body = equation.params["jaxpr" if name == "jit" else "call_jaxpr"]
    return (body.jaxpr.debug_info.func_filename or "").startswith(_LIBRARIES)
