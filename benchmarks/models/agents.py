"""Each agent's own view of a scene, so that a model is blind to where the scene lies and how it is turned."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

import jaxeval
from benchmarks.models.reference import Settings
from jaxeval import to_agent_frame, to_city_frame

Outputs = TypeVar("Outputs")

NEIGHBOURS = 8  # with the agent itself
OWN_FEATURES = 9
NEIGHBOUR_FEATURES = 7


class View(NamedTuple):
    """The frames of N = scenes x agents agents at the present, and who is nearest to each.

    Attributes:
        origin: `[N, 2]`.
        heading: `[N]` the direction of travel.
        velocity: `[N, 2]` in the agent's frame.
        neighbours: `[N, M]` indices of agents in the same scene.
        present: `[N, M]` False where the scene has too few.
    """

    origin: Array
    heading: Array
    velocity: Array
    neighbours: Array
    present: Array

    @property
    def reach(self) -> Array:
        """`[N]` the unit of an agent's own motion. It grows with speed, so fast walkers look familiar."""
        return 0.5 + 0.5 * jnp.hypot(self.velocity[:, 0], self.velocity[:, 1])

    def take(self, agents: Array) -> "View":
        return View(*(array[agents] for array in self))

    def turned(self, vectors: Array) -> Array:
        """`[N, ..., 2]` vectors along the agent's axes."""
        return to_agent_frame(vectors, jnp.zeros_like(self.origin), self.heading)

    def positions(self, corrections: Array, dt: float) -> Array:
        """Paths in the scene, from `[N, ..., T, 2]` corrections to the mean velocity up to each step."""
        between = tuple(range(1, corrections.ndim - 1))
        velocity = jnp.expand_dims(self.velocity, between)
        velocity += corrections * jnp.expand_dims(self.reach[:, None], between)
        seconds = dt * jnp.arange(1, corrections.shape[-2] + 1)
        return to_city_frame(velocity * seconds[:, None], self.origin, self.heading)


def flattened(observed: jaxeval.Observed) -> jaxeval.Observed:
    """Scenes and agents as one axis, with 0 for whatever lay under the mask."""
    valid = jnp.asarray(observed.valid)
    position, velocity = (jnp.where(valid[..., None], a, 0) for a in (observed.position, observed.velocity))
    tracks = jaxeval.Observed(position, velocity, jnp.where(valid, observed.heading, 0), valid)
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), tracks)


def by_scene(outputs: Outputs, scenes: int) -> Outputs:
    """Splits the first axis of each array into scenes and agents."""
    return jax.tree.map(lambda array: array.reshape(scenes, -1, *array.shape[1:]), outputs)


def view_of(tracks: jaxeval.Observed, scenes: int) -> View:
    """For `flattened` tracks."""
    origin, velocity = tracks.position[:, -1], tracks.velocity[:, -1]
    direction = velocity + 0.1 * tracks.velocity.sum(axis=1)  # steadier than the last step alone
    heading = jnp.arctan2(direction[:, 1], direction[:, 0])

    places, present = origin.reshape(scenes, -1, 2), tracks.valid[:, -1].reshape(scenes, 1, -1)
    agents = places.shape[1]
    squared = ((places[:, :, None] - places[:, None]) ** 2).sum(axis=-1)
    nearness, nearest = jax.lax.top_k(jnp.where(present, -squared, -jnp.inf), min(NEIGHBOURS, agents))
    nearest += agents * jnp.arange(scenes)[:, None, None]
    return View(
        origin,
        heading,
        to_agent_frame(velocity, jnp.zeros_like(origin), heading),
        nearest.reshape(len(origin), -1),
        nearness.reshape(len(origin), -1) > -jnp.inf,
    )


def own_features(tracks: jaxeval.Observed, view: View) -> Array:
    """`[N, H, OWN_FEATURES]`: position, velocity, its change, and heading, in the agent's frame."""
    reach, valid = view.reach[:, None, None], tracks.valid[..., None]
    position = view.turned(tracks.position - view.origin[:, None]) / reach
    velocity = view.turned(tracks.velocity)
    moving = (tracks.velocity != 0).any(axis=-1, keepdims=True)
    # Small changes of velocity say most about what follows, so they are magnified.
    change = jnp.where(moving, jnp.arcsinh(8 * (velocity - view.velocity[:, None]) / reach), 0)
    turn = (tracks.heading - view.heading[:, None])[..., None]
    heading = jnp.where(moving, jnp.concatenate([jnp.cos(turn), jnp.sin(turn)], axis=-1), 0)
    features = jnp.concatenate([position / 2, velocity, change, heading, valid], axis=-1)
    return jnp.where(valid, features, 0)


def neighbour_features(offset: Array, velocity: Array, own_velocity: Array, view: View) -> Array:
    """`[N, ..., NEIGHBOUR_FEATURES]` from neighbours' offsets and velocities `[N, ..., 2]` in the scene."""
    offset, relative = view.turned(offset), view.turned(velocity - own_velocity)
    nearness = 1 / (1 + jnp.hypot(offset[..., :1], offset[..., 1:]))
    features = [2 * nearness * offset, view.turned(velocity), jnp.tanh(2 * relative), 2 * nearness]
    return jnp.concatenate(features, axis=-1)


def check_lengths(observed: jaxeval.Observed, steps: int, settings: Settings) -> None:
    given, trained = (observed.valid.shape[-1], steps), (settings.obs_len, settings.pred_len)
    if given != trained:
        raise jaxeval.InputError(
            f"the model has observed and predicted lengths {trained}, and the data {given}"
        )
