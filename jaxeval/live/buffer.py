"""The sliding buffer: evaluation on a live stream, one frame at a time."""

import dataclasses
import functools
from typing import TYPE_CHECKING, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxeval.arrays import to_numpy
from jaxeval.data.store.batch import Observed
from jaxeval.data.windows import START_UP_S, start_up_steps
from jaxeval.errors import InputError
from jaxeval.forecast import Forecast, Predictor, as_forecast
from jaxeval.limits import MAX_STEPS, check_limit, coordinate_limit
from jaxeval.live.detections import ABSENT, TRACK_NUMBERS, Detections, check_slot_count, two_words
from jaxeval.live.history import History, Traits, observed_of
from jaxeval.metrics.inputs import as_array, check_shape
from jaxeval.protocols.protocol import Protocol
from jaxeval.protocols.protocol import protocol as named_protocol
from jaxeval.protocols.sums import Count
from jaxeval.protocols.tally import COARSE, Tally
from jaxeval.results.report import ALL, Report

if TYPE_CHECKING:
    from chex import PRNGKey

DROPPED = "dropped_detections"


class _Settings(NamedTuple):
    protocol: Protocol
    obs_len: int
    pred_len: int
    start_up_steps: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class SlidingBuffer:
    """Evaluates a predictor on a stream, holding each forecast until its future has arrived.

    It is an immutable pytree of fixed shape, so it works under `jit`, `scan` and `vmap`. It scores what
    `windows="sliding"` scores: after the start-up, each agent that was detected at the present, the step
    before it and every predicted step. Make one with `create`.

    Attributes:
        tally: The scores of the forecasts whose last step has arrived.

    Examples:
        >>> from jaxeval import Slots, baselines
        >>> slots, buffer = Slots(4), SlidingBuffer.create(baselines.constant_velocity, agents=4)
        >>> for frame in range(30):
        ...     buffer = buffer.push(slots.assign(["ann"], [[0.5 * frame, 0.0]]))
        ...     buffer = buffer.hold(baselines.constant_velocity(buffer.observed, 12))
        >>> buffer.report().rows["all"].agents, buffer.tally.compute()["ADE"]
        (5, 0.0)
    """

    tally: Tally
    _history: History
    _traits: Traits
    _forecasts: Forecast  # a ring: each array is [pred_len, A, K, ...]
    _awaited: Array  # [pred_len, A] the agents to score in each of them
    _cursor: Array  # the present frame's place in the ring
    _frames_to_start: Array
    _dropped: Count
    _settings: _Settings = dataclasses.field(metadata={"static": True})

    @classmethod
    def create(
        cls,
        predictor: Predictor,
        *,
        agents: int,
        protocol: Protocol | None = None,
        obs_len: int = 8,
        pred_len: int = 12,
        start_up_s: float = START_UP_S,
        recorded_headings: bool = False,
    ) -> "SlidingBuffer":
        """Makes an empty buffer.

        Args:
            predictor: It is called once, on an empty scene. Later forecasts must have the same shapes and the
                same fields of `Forecast`.
            agents: The number of slots, at most 4,096.
            protocol: Any that is neither joint nor sliced, and "eth_ucy" by default. Its `dt` is the time
                between frames.
            obs_len: Observed steps, the present included.
            pred_len: Predicted steps.
            start_up_s: Forecasts made sooner than this many seconds after the first frame are not scored.
            recorded_headings: Whether every frame carries orientations, which then serve as input and as
                truth.
        """
        protocol = protocol or named_protocol("eth_ucy")
        if protocol.joint or protocol.slices:
            raise InputError("the buffer scores agents one by one: its protocol cannot be joint or sliced")
        if obs_len < 1 or pred_len < 1 or not 0 <= start_up_s < protocol.dt * 2**30:
            raise InputError(
                "obs_len and pred_len must be at least 1, and start_up_s finite and at least 0, "
                f"not {obs_len}, {pred_len} and {start_up_s}"
            )
        check_slot_count(agents)
        check_limit(obs_len + pred_len, MAX_STEPS, "observed and predicted steps")
        settings = _Settings(protocol, obs_len, pred_len, start_up_steps(start_up_s, protocol.dt))
        shape = (agents, max(obs_len, pred_len + 1))
        history = History(
            position=jnp.zeros((*shape, 2), jnp.float32),
            remainder=jnp.zeros((*shape, 2), jnp.float32),
            track=jnp.full(shape, ABSENT, jnp.int32),
            heading=jnp.zeros(shape, jnp.float32) if recorded_headings else None,
        )
        traits = Traits.unknown(agents)
        output = predictor(observed_of(history, traits, obs_len, protocol.dt), pred_len, jax.random.key(0))
        forecast = as_forecast(output, (1, agents), pred_len)
        return cls(
            protocol.empty(modes=forecast.positions.shape[2], steps=pred_len),
            history,
            traits,
            jax.tree.map(
                lambda a: jnp.zeros((pred_len, *a.shape[1:]), bool if a.dtype == bool else jnp.float32),
                forecast,
            ),
            jnp.zeros((pred_len, agents), bool),
            jnp.int32(0),
            jnp.int32(settings.start_up_steps + 1),
            Count(jnp.int32(0), jnp.int32(0)),
            settings,
        )

    @property
    def ready(self) -> Array:
        """Whether the start-up is over, so that a forecast made now will be scored."""
        return self._frames_to_start == 0

    @property
    def observed(self) -> Observed:
        """The predictor's input, as a batch of one scene: the agents of the latest frame, by slot.

        As in prepared data, positions are relative to those agents' mean position.

        Its arrays start with the axes `[1, agents]`, and it has no `scene` and no `map`.
        """
        return observed_of(self._history, self._traits, self._settings.obs_len, self._settings.protocol.dt)

    def push(self, detections: Detections) -> "SlidingBuffer":
        """Returns the buffer one frame later, with the forecast that ends at this frame scored.

        Push a frame even when nobody is detected, since the buffer has no clock.
        """
        position, track = as_array(detections.position), as_array(detections.track)
        heading, remainder = as_array(detections.heading), as_array(detections.remainder)
        agents = self._awaited.shape[1]
        check_shape("position", position, (agents, 2), f"{agents} slots")
        check_shape("remainder", remainder, (agents, 2), f"{agents} slots")
        check_shape("track", track, (agents,), f"{agents} slots")
        check_shape("heading", heading, (agents,), f"{agents} slots")
        if (heading is None) != (self._history.heading is None):
            raise InputError("give headings in every frame with recorded_headings=True, or else in none")
        if track.dtype.kind != "i" or (isinstance(track, np.ndarray) and (track != track.astype("i4")).any()):
            raise InputError(f"track must hold signed integers below {TRACK_NUMBERS}: Slots takes any ids")
        limit = coordinate_limit(position.dtype) if remainder is None else np.inf
        if remainder is None and isinstance(position, np.ndarray):
            position, remainder = two_words(position)
        frame = History(position, jnp.zeros((agents, 2)) if remainder is None else remainder, track, heading)
        traits = {n: as_array(given) for n in Traits._fields if (given := getattr(detections, n)) is not None}
        for name, array in traits.items():
            check_shape(name, array, getattr(self._traits, name).shape, f"{agents} slots")
        dropped = 0 if detections.dropped is None else as_array(detections.dropped)
        return _push(self, frame, traits, dropped, limit)

    def hold(self, forecast: object) -> "SlidingBuffer":
        """Returns the buffer with this forecast kept until its future is known.

        The forecast is whatever the predictor returned for `observed`. A frame with no forecast is not
        scored.
        """
        forecast = as_forecast(forecast, (1, self._awaited.shape[1]), self._settings.pred_len)
        for name, given, held in zip(Forecast._fields, forecast, self._forecasts, strict=True):
            if (given is None) != (held is None):
                raise InputError(f"{name} must be in every forecast or in none, that of `create` included")
            if held is not None:
                check_shape(name, given, (1, *held.shape[1:]), "the predictor that the buffer was made for")
        return _hold(self, forecast)

    def step(
        self, detections: Detections, predictor: Predictor, key: "PRNGKey | None" = None
    ) -> "SlidingBuffer":
        """Pushes the frame, calls the predictor with `key`, and holds its forecast."""
        pushed = self.push(detections)
        return pushed.hold(predictor(pushed.observed, self._settings.pred_len, cast(Array, key)))

    def to_world(self, positions: ArrayLike) -> np.ndarray:
        """Converts positions `[..., 2]` from the frame of `observed` to the stream's, as float64."""
        origin = np.asarray(_origin(self._history), np.float64).sum(axis=0)
        return to_numpy(positions).astype(np.float64) + origin

    def report(self) -> Report:
        """The tally's report, with the windows in its signature and the count of dropped detections."""
        report, settings = self.tally.report(), self._settings
        row, dropped = report.rows[ALL], int(jax.device_get(self._dropped).total().sum())
        windows = f"sliding({settings.obs_len}+{settings.pred_len},start_up_steps={settings.start_up_steps})"
        return dataclasses.replace(
            report,
            fields={**report.fields, "windows": windows, "data": "live"},
            rows={ALL: dataclasses.replace(row, counters={**row.counters, DROPPED: dropped})},
        )


@jax.jit
def _origin(history: History) -> tuple[Array, Array]:
    return history.origin(-1)


@functools.partial(jax.jit, static_argnums=4)
def _push(
    buffer: SlidingBuffer, frame: History, traits: dict[str, Array], dropped: Array, limit: float
) -> SlidingBuffer:
    steps = buffer._settings.pred_len
    history = jax.tree.map(
        lambda past, now: jnp.concatenate([past[:, 1:], now[:, None].astype(past.dtype)], axis=1),
        buffer._history,
        frame,
    )
    given = Traits.unknown(len(frame.track))._replace(**traits)
    # The ring has come round to the forecast that was made `steps` frames ago.
    cursor = (buffer._cursor + 1) % steps
    due = jax.tree.map(lambda ring: ring[cursor], buffer._forecasts)
    position, known = history.centred(-steps - 1)
    known = known[:, -steps:]
    scores = buffer._settings.protocol.tally(
        due.positions,
        position[:, -steps:],
        known & (buffer._awaited[cursor] & known.all(axis=-1))[:, None],
        probs=due.probs,
        mode_valid=due.mode_valid,
        headings=due.headings,
        scales=due.scales,
        last_position=position[:, -steps - 1],
        target_headings=None if history.heading is None else history.heading[:, -steps:],
        target_valid=known,
    )
    if limit < np.inf:  # centring hides from the tally how coarse the detections were
        beyond = (abs(frame.position) >= limit) & jnp.isfinite(frame.position)
        far = (frame.track >= 0) & beyond.any(axis=-1)
        scores = scores.counting(COARSE, far.sum(dtype=jnp.int32))
    return dataclasses.replace(
        buffer,
        tally=buffer.tally.merge(scores),
        _history=history,
        _traits=jax.tree.map(lambda new, old: new.astype(old.dtype), given, buffer._traits),
        _awaited=buffer._awaited.at[cursor].set(False),
        _cursor=cursor,
        _frames_to_start=jnp.maximum(buffer._frames_to_start - 1, 0),
        _dropped=buffer._dropped.plus(Count.of(jnp.int32(dropped))),
    )


@jax.jit
def _hold(buffer: SlidingBuffer, forecast: Forecast) -> SlidingBuffer:
    scored = buffer.ready & buffer._history.to_predict(buffer._settings.obs_len)
    return dataclasses.replace(
        buffer,
        _forecasts=jax.tree.map(
            lambda ring, new: ring.at[buffer._cursor].set(new[0].astype(ring.dtype)),
            buffer._forecasts,
            forecast,
        ),
        _awaited=buffer._awaited.at[buffer._cursor].set(scored),
    )
