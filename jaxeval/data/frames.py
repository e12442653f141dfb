"""Transforms between a map's frame and an agent's, which has the agent at 0 and facing along x."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.arrays import jitted_for_jax, to_numpy
from jaxeval.errors import InputError


def to_agent_frame(points: ArrayLike, origin: ArrayLike, heading: ArrayLike) -> Any:
    """Moves points from the city's frame into each agent's, which has x ahead and y to its left.

    If any argument is a NumPy array, a tensor or a list, the result is a float64 NumPy array, so that city
    coordinates keep their precision. JAX arrays alone, or anything traced, give a JAX array.

    Args:
        points: `[*agents, ..., 2]`, with any axes, such as modes and steps, after the agents' own.
        origin: `[*agents, 2]` each agent's position in the city frame.
        heading: `[*agents]` its orientation, in radians counter-clockwise from the city's x axis.

    Examples:
        >>> to_agent_frame([[11.0, 23.0]], [10.0, 20.0], np.pi / 2).round(9)
        array([[ 3., -1.]])
    """
    return _to_agent(*_in_one_namespace(points, origin, heading))


def to_city_frame(points: ArrayLike, origin: ArrayLike, heading: ArrayLike) -> Any:
    """The inverse of `to_agent_frame`, with the same shapes and precision.

    Examples:
        >>> to_city_frame([[3.0, -1.0]], [10.0, 20.0], np.pi / 2).round(9)
        array([[11., 23.]])
    """
    return _to_city(*_in_one_namespace(points, origin, heading))


@jitted_for_jax
def _to_agent(points: np.ndarray, origin: np.ndarray, heading: np.ndarray) -> np.ndarray:
    origin, heading = _aligned(points, origin, heading)
    return _rotated(points - origin, -heading)


@jitted_for_jax
def _to_city(points: np.ndarray, origin: np.ndarray, heading: np.ndarray) -> np.ndarray:
    origin, heading = _aligned(points, origin, heading)
    return _rotated(points, heading) + origin


def _rotated(points: np.ndarray, angle: np.ndarray) -> np.ndarray:
    xp = points.__array_namespace__()
    cos, sin, x, y = xp.cos(angle), xp.sin(angle), points[..., 0], points[..., 1]
    return xp.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def _aligned(points: np.ndarray, origin: np.ndarray, heading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The origin and the heading, with axes of size 1 added to match the points."""
    agents, further = heading.shape, points.ndim - 1 - heading.ndim
    if (
        origin.shape != (*agents, 2)
        or further < 0
        or (*points.shape[: heading.ndim], points.shape[-1]) != origin.shape
    ):
        raise InputError(
            f"points {points.shape}, origin {origin.shape} and heading {heading.shape} do not fit "
            "[*agents, ..., 2], [*agents, 2] and [*agents]"
        )
    shape = (*agents, *[1] * further)
    return origin.reshape(*shape, 2), heading.reshape(shape)


def _in_one_namespace(*arguments: ArrayLike) -> list[np.ndarray]:
    arguments = tuple(
        a if hasattr(a, "__array_namespace__") or isinstance(a, int | float) else to_numpy(a)
        for a in arguments
    )
    spaces = [getattr(argument, "__array_namespace__", lambda: np)() for argument in arguments]
    xp = next((space for space in spaces if space is not np), np)
    if xp is np:
        return [np.asarray(argument, np.float64) for argument in arguments]
    if any(isinstance(argument, np.ndarray) for argument in arguments):
        with contextlib.suppress(TypeError):  # a tracer cannot come to the host
            return [np.asarray(argument, np.float64) for argument in arguments]
    arrays = [xp.asarray(argument) for argument in arguments]
    dtype = xp.result_type(xp.float32, *arrays)
    return [array.astype(dtype) for array in arrays]
