"""A fixed-shape batch of scenes, and the part of it that a predictor may see."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from jaxeval.arrays import is_jax, jitted_for_jax, to_numpy
from jaxeval.errors import InputError

if TYPE_CHECKING:
    from jaxeval.drivable.districts import InDistricts
    from jaxeval.drivable.edges import Drivable

# NumPy's arrays in a batch, and JAX's under `jit`.
ArrayT = TypeVar("ArrayT")


class Map(NamedTuple, Generic[ArrayT]):
    """A scene's map, relative to its origin: M polylines of 20 points, G signals and E drivable edges.

    Prepared data fills every field. Padding is 0, and so is an attribute that the data does not give.
    G or E is 0 for a data set that has no signals or no drivable polygons.

    Attributes:
        points: `[scenes, M, 20, 2]` each polyline's points.
        valid: `[scenes, M, 20]`, True for the points that exist. They come first in their polyline.
        type: `[scenes, M]` a `MapType`.
        feature: `[scenes, M]` the number, from 1, of the lane, line or outline that the polyline is a piece
            of. A feature's pieces follow each other.
        width: `[scenes, M]` a lane's mean width in metres. Argoverse 2 gives it.
        is_intersection: `[scenes, M]` True for a lane in an intersection. Argoverse 2 gives it.
        speed_limit: `[scenes, M]` a lane's limit in metres per second. Waymo's Scenario records give it.
        signal_position: `[scenes, G, 2]` where traffic stops for the signal.
        signal_state: `[scenes, G, H]` a `SignalState` at each observed step.
        signal_valid: `[scenes, G, H]`, True where the state is known.
        signal_feature: `[scenes, G]` the `feature` of the lane that it controls, or 0 if the map lacks it.
        drivable_edges: `[scenes, E, 2, 2]` the start and the end of each edge of the drivable polygons, never
            resampled. The road lies to the left of every edge.
        drivable_valid: `[scenes, E]`, False for padding.
    """

    points: ArrayT
    valid: ArrayT
    type: ArrayT
    feature: ArrayT | None = None
    width: ArrayT | None = None
    is_intersection: ArrayT | None = None
    speed_limit: ArrayT | None = None
    signal_position: ArrayT | None = None
    signal_state: ArrayT | None = None
    signal_valid: ArrayT | None = None
    signal_feature: ArrayT | None = None
    drivable_edges: ArrayT | None = None
    drivable_valid: ArrayT | None = None


class SceneId(NamedTuple, Generic[ArrayT]):
    """The identity of each scene, encoded as integers so that it can pass through `jit`.

    Its properties decode it with NumPy, so a predictor that reads one of them runs on the host.
    """

    recording_bits: ArrayT
    place_bits: ArrayT

    @property
    def recording(self) -> np.ndarray:
        """`[scenes]` the recording or scenario id."""
        bits = np.array(self.recording_bits)
        return bits.view(f"U{bits.shape[-1]}")[..., 0]

    @property
    def frame(self) -> np.ndarray:
        """`[scenes]` the present frame or time, as float64."""
        return np.array(self.place_bits).view(np.float64)[..., 0]

    @property
    def origin(self) -> np.ndarray:
        """`[scenes, 2]` float64: subtract it from the file's coordinates to get the scene's."""
        return np.array(self.place_bits).view(np.float64)[..., 1:]


class Observed(NamedTuple, Generic[ArrayT]):
    """All that a predictor may see, as a pytree. None of it depends on the future.

    There are H observed steps, of which the last is the present. Invalid entries are 0. Prepared data fills
    every field but `map`.

    Attributes:
        position: `[scenes, agents, H, 2]` float32, relative to the scene's origin, in the data's unit.
        velocity: `[scenes, agents, H, 2]`, per second. Unless the data records it, it is a backward
            difference, which is 0 at the first step and after a gap.
        heading: `[scenes, agents, H]` in radians. Unless the data records it, it is the velocity's direction.
        valid: `[scenes, agents, H]`, True where the agent was observed.
        agent_type: `[scenes, agents]` an `AgentType`.
        size: `[scenes, agents, 2]` the length and the width as last observed, or 0 where the data has none.
        is_ego: `[scenes, agents]`, True for the vehicle that made the recording.
        to_predict: `[scenes, agents]`, True for the agents that the benchmark asks for. Where the future
            decides who is scored, more agents are asked for than are scored.
        predict_slots: `[scenes, N]` those agents' places along the agent axis, followed by -1.
        scene: Which scene it is.
        map: None unless the data was prepared with maps.
    """

    position: ArrayT
    velocity: ArrayT
    heading: ArrayT
    valid: ArrayT
    agent_type: ArrayT | None = None
    size: ArrayT | None = None
    is_ego: ArrayT | None = None
    to_predict: ArrayT | None = None
    predict_slots: ArrayT | None = None
    scene: SceneId[ArrayT] | None = None
    map: Map[ArrayT] | None = None

    def asked(self, array: ArrayT) -> ArrayT:
        """Keeps the agents that the benchmark asks for, in the order of `predict_slots`.

        Args:
            array: `[scenes, agents, ...]`, such as a field of this value or the batch's `target` or `valid`.
                It may be an array of NumPy or JAX, or a torch tensor.

        Returns:
            `[scenes, N, ...]`, with 0 or False where a scene has fewer than N such agents.
        """
        slots: Any = self.predict_slots  # the three libraries' arrays have no common type
        given: Any = array
        if slots is None:
            raise InputError("this Observed has no predict_slots, so it does not say who is asked for")
        shape, agents = tuple(given.shape), tuple(cast(np.ndarray, self.valid).shape[:2])
        if shape[:2] != agents:
            raise InputError(f"the array's shape {shape} must start with (scenes, agents) = {agents}")
        if is_jax(given):
            return _at_slots(given, slots)
        if is_jax(slots):
            return _at_slots(slots.__array_namespace__().asarray(to_numpy(given)), slots)
        kept = given[np.arange(len(slots))[:, None], slots]
        kept[slots < 0] = 0
        return kept


@jitted_for_jax
def _at_slots(array: Any, slots: Any) -> Any:
    """For a JAX array. Indexing would fail on scenes that are sharded over an explicit mesh."""
    jnp, index = array.__array_namespace__(), slots.reshape(*slots.shape, *[1] * (array.ndim - 2))
    return jnp.where(index >= 0, jnp.take_along_axis(array, index, axis=1), False)


@dataclasses.dataclass(frozen=True)
class Batch:
    """S scenes padded to A agents, as NumPy arrays. `Dataset.batches` yields them.

    `extras` holds the arrays that only one data set has. They may hold the future, so a predictor never sees
    them. These data sets have any:

    - Waymo, in its own windows, has `current_state` and `last_state`, both `[S, A, 7]`. They hold x, y,
      length, width, heading and the velocity's x and y, at the present and at the last valid step. It also
      has `box_size [S, A, 16, 2]`, the true length and width at the 16 scored steps.
    - TrajNet++ has `frame_stride [S, A]`, the number of frames between two steps.
    - nuScenes, with maps, has `district [S, A]`, the number of the scene's district among those stored.

    Attributes:
        observed: The predictor's input.
        target: `[S, A, T, 2]` the true future, relative to the scene's origin.
        valid: `[S, A, T]`, True at the scored steps of scored agents.
        target_valid: `[S, A, T]`, True wherever the future is known, for unscored agents too.
        target_heading: `[S, A, T]` the recorded orientation in radians, or None if the data has none.
        scored: `[S, A]`, True for the agents that need a forecast.
        groups: `[S, A]` labels for each slice. They index that slice's names in `Info.slices`.
        extras: `[S, A, ...]` arrays by name, as listed above.
        origin: `[S, 2]` float64. Add it to a position to get the file's coordinates, as `to_world` does.
        recording: `[S]` the recording or scenario id.
        frame: `[S]` the present frame.
        agent_id: `[S, A]` each agent's id in the files.
        row: `[S]` each scene's row of the results table, as an index into `Info.rows`.
        index: `[S]` the scene's number, which `Dataset.scene` takes, or -1 for a padding scene.
        drivable: What the off-road metric reads, or None if the data has no drivable polygons.
        has_context: Whether the unscored agents are in it.
    """

    observed: Observed[np.ndarray]
    target: np.ndarray
    valid: np.ndarray
    target_valid: np.ndarray
    target_heading: np.ndarray | None
    scored: np.ndarray
    groups: Mapping[str, np.ndarray]
    extras: Mapping[str, np.ndarray]
    origin: np.ndarray
    recording: np.ndarray
    frame: np.ndarray
    agent_id: np.ndarray
    row: np.ndarray
    index: np.ndarray
    drivable: "Drivable | InDistricts | None" = None
    has_context: bool = True

    @property
    def last_position(self) -> np.ndarray:
        """`[S, A, 2]` the position at the present."""
        return self.observed.position[..., -1, :]

    @property
    def tracked(self) -> np.ndarray:
        """`[S, A]` the scored agents, and any others seen at the last two steps: those with a velocity."""
        return self.scored | self.observed.valid[..., -2:].all(axis=-1)

    def to_world(self, positions: ArrayLike) -> np.ndarray:
        """Adds each scene's origin to positions `[S, ..., 2]`, giving the file's coordinates in float64."""
        positions = to_numpy(positions).astype(np.float64, copy=False)
        return positions + self.origin.reshape(-1, *[1] * (positions.ndim - 2), 2)
