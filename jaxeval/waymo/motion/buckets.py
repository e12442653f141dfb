"""The shapes of true trajectories, by which mAP pools its samples."""

import enum
import math

import jax.numpy as jnp
from jax import Array

from jaxeval.metrics.distance import distance
from jaxeval.waymo.motion.geometry import into_frame
from jaxeval.waymo.motion.truth import HEADING, POSITION, VELOCITY, Truth

STATIONARY_SPEED_M_S = 2.0
STATIONARY_DISTANCE_M = 3.0
STRAIGHT_TURN_RAD = math.pi / 6
STRAIGHT_SHIFT_M = 2.5


class Shape(enum.IntEnum):
    """Trajectory classes as of March 2024. A group takes the highest among its members'."""

    NONE = -1
    STATIONARY = 0
    STRAIGHT = 1
    STRAIGHT_RIGHT = 2
    STRAIGHT_LEFT = 3
    RIGHT_TURN = 4
    LEFT_TURN = 5
    LEFT_U_TURN = 6
    RIGHT_U_TURN = 7


def speed(state: Array) -> Array:
    """The length of the stored velocity of states [..., 7]."""
    velocity = state[..., VELOCITY]
    return distance(velocity, jnp.zeros_like(velocity))


def trajectory_shape(start: Array, end: Array) -> Array:
    """The `Shape` [...] of the way from the current state to the last valid one, each [..., 7]."""
    heading = start[..., HEADING]
    offset = end[..., POSITION] - start[..., POSITION]
    ahead, left = into_frame(offset[..., 0], offset[..., 1], jnp.cos(heading), jnp.sin(heading))
    turn = end[..., HEADING] - heading
    straight = jnp.abs(turn - math.tau * jnp.round(turn / math.tau)) < STRAIGHT_TURN_RAD
    slow = jnp.maximum(speed(start), speed(end)) < STATIONARY_SPEED_M_S
    near = distance(end[..., POSITION], start[..., POSITION]) < STATIONARY_DISTANCE_M
    rules = {
        Shape.STATIONARY: slow & near,
        Shape.STRAIGHT: straight & (jnp.abs(left) < STRAIGHT_SHIFT_M),
        Shape.STRAIGHT_RIGHT: straight & (left < 0),
        Shape.STRAIGHT_LEFT: straight,
        Shape.RIGHT_U_TURN: (left < 0) & (ahead < 0),
        Shape.RIGHT_TURN: left < 0,
        Shape.LEFT_U_TURN: ahead < 0,
    }
    return jnp.select(list(rules.values()), [s.value for s in rules], Shape.LEFT_TURN.value)


def group_bucket(truth: Truth) -> Array:
    """Each group's pool [B, M]: a `Shape`, with right U-turns among the right turns."""
    shape = trajectory_shape(truth.current, truth.last)
    highest = jnp.where(truth.is_member & truth.has_class, shape, Shape.NONE.value).max(-1)
    return jnp.where(highest == Shape.RIGHT_U_TURN.value, Shape.RIGHT_TURN.value, highest)
