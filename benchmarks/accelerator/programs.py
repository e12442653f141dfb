"""Every metric, loss and tally as a function with the shapes of its arguments, at 1,024 scenes."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

import jaxeval
from benchmarks import peers
from benchmarks.cases import losses as plain_losses
from benchmarks.cases import other_metrics, protocols
from benchmarks.waymo import synthetic
from jaxeval import losses, registry
from jaxeval.data.records import ProtocolRecord
from jaxeval.drivable.districts import Districts
from jaxeval.protocols.measures import MEASURES

SCENES = 1024
_AGENTS, _MODES, _STEPS = 8, 6, 60
_WAYMO_SCENARIOS = 64


class Program(NamedTuple):
    """`ours` and `plain`, the obvious JAX for the same job, both take `arguments`."""

    name: str
    ours: Callable[..., object]
    arguments: tuple[object, ...]
    plain: Callable[..., object] | None = None


def programs() -> list[Program]:
    return [
        *_metrics(),
        *_pairs(),
        *_maps(),
        *_losses(),
        *_tallies(),
        *_added_metrics(),
        *_packed(),
        *_waymo(),
    ]


def _shaped(*shape: int, dtype: type = np.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def _forecast(agents: tuple[int, ...], modes: int | None, steps: int) -> tuple[jax.ShapeDtypeStruct, ...]:
    """`pred`, `target` and `valid`."""
    paths = agents if modes is None else (*agents, modes)
    return _shaped(*paths, steps, 2), _shaped(*agents, steps, 2), _shaped(*agents, steps, dtype=bool)


def _by_name(function: Callable[..., object], *names: str, **options: object) -> Callable[..., object]:
    """The function with its last arguments, which it takes by these names, given by position."""

    def call(*arguments: object) -> object:
        first = len(arguments) - len(names)
        return function(*arguments[:first], **dict(zip(names, arguments[first:], strict=True)), **options)

    return call


def _metrics() -> Iterator[Program]:
    agents = (SCENES * _AGENTS,)
    one, several = _forecast(agents, None, _STEPS), _forecast(agents, _MODES, _STEPS)
    for metric in (jaxeval.displacement, jaxeval.ade, jaxeval.fde):
        yield Program(metric.__name__, metric, one)
    yield Program("min_ade", jaxeval.min_ade, several, lambda *arrays: peers.plain_jax(*arrays)[0])
    yield Program("min_fde", jaxeval.min_fde, several, lambda *arrays: peers.plain_jax(*arrays)[1])
    yield Program("miss", jaxeval.miss, several, lambda *arrays: peers.plain_jax(*arrays)[1] > 2)
    for joint in (jaxeval.joint_min_ade, jaxeval.joint_min_fde):
        yield Program(joint.__name__, joint, _forecast((SCENES, _AGENTS), _MODES, _STEPS))
    yield Program(
        "expected_ade", jaxeval.expected_ade, several, lambda *a: peers.plain_errors(*a)[1].mean(-1)
    )
    yield Program(
        "expected_fde", jaxeval.expected_fde, several, lambda *a: peers.plain_errors(*a)[2].mean(-1)
    )
    mixture = _by_name(jaxeval.mixture_nll, "scales")
    yield Program("mixture_nll", mixture, (*several, several[0]), other_metrics.plain_mixture)
    heading = _by_name(jaxeval.heading_error, "last_position", dt=0.4)
    yield Program("heading_error", heading, (*one, _shaped(*agents, 2)), other_metrics.plain_heading)
    for density in (jaxeval.gaussian_log_density, jaxeval.laplace_log_density):
        yield Program(density.__name__, density, (one[0],) * 3)
    yield Program("kde_log_density", jaxeval.kde_log_density, _forecast(agents, 20, 12))
    yield Program("kde_nll", jaxeval.kde_nll, _forecast(agents, 20, 12))


def _pairs() -> Iterator[Program]:
    for agents, modes, steps, between_steps in ((8, 20, 12, True), (64, 20, 12, True), (64, 6, 60, False)):
        pred, _, valid = _forecast((SCENES, agents), modes, steps)
        collisions = functools.partial(jaxeval.collisions, between_steps=between_steps)
        yield Program(f"collisions, A={agents} K={modes} T={steps}", collisions, (pred, valid))
    path, others = (_forecast(agents, None, 12)[1:] for agents in ((SCENES,), (SCENES, _AGENTS)))
    yield Program("path_collision", jaxeval.path_collision, (*path, *others))


def _polygons(edges: int = 512) -> jaxeval.Drivable:
    return jaxeval.Drivable._make([_shaped(SCENES, edges, 2, 2), _shaped(SCENES, edges, dtype=bool)])


def _maps() -> Iterator[Program]:
    pred, _, valid = _forecast((SCENES, 1), _MODES, _STEPS)
    yield Program("off_road, polygons", jaxeval.off_road, (pred, _polygons(), valid))
    turns = np.linspace(0, 2 * np.pi, 1000, endpoint=False)
    district = Districts([jaxeval.ring_edges([100 * np.stack([np.cos(turns), np.sin(turns)], axis=-1)])])
    area = district.around(np.zeros(SCENES, int), np.zeros((SCENES, 2)))
    yield Program("off_road, districts", jaxeval.off_road, (pred, area, valid))


def _losses() -> Iterator[Program]:
    """Each with its gradient."""
    agents = SCENES * _AGENTS
    one, several = _forecast((agents,), None, _STEPS), _forecast((agents,), _MODES, _STEPS)
    logits, angles = _shaped(agents, _MODES), _shaped(agents, _STEPS)
    with_scale = functools.partial(jax.value_and_grad, argnums=(0, 3))
    yield Program("smooth_l1", jax.value_and_grad(losses.smooth_l1), one)
    for nll in (losses.laplace_nll, losses.gaussian_nll):
        yield Program(nll.__name__, with_scale(_by_name(nll, "scale")), (*one, one[0]))
    yield Program("heading_loss", jax.value_and_grad(losses.heading_loss), (angles, angles, one[2]))
    labels = _shaped(agents, dtype=np.int32)
    yield Program("cross_entropy", jax.value_and_grad(losses.cross_entropy), (logits, labels))
    yield Program("best_mode", losses.best_mode, several)
    yield Program("select_mode", losses.select_mode, (several[0], labels))
    ours, plain = (jax.value_and_grad(loss, (0, 1)) for loss in (plain_losses.ours, plain_losses.plain))
    yield Program("winner_takes_all", ours, (several[0], logits, *several[1:]), plain)
    laplace = jax.value_and_grad(_by_name(losses.laplace_winner_takes_all, "scale", "logits"), (0, 3, 4))
    yield Program("laplace_winner_takes_all", laplace, (*several, several[0], logits))


def _step(
    name: str,
    protocol: jaxeval.Protocol,
    forecast: tuple[jax.ShapeDtypeStruct, ...],
    others: dict[str, object],
    plain: Callable[..., object] | None = None,
) -> Program:
    """A batch added to a running tally."""
    modes, steps = forecast[0].shape[-3:-1]

    def step(tally: jaxeval.Tally, arrays: tuple[Array, ...], others: dict[str, Array]) -> jaxeval.Tally:
        return tally.merge(protocol.tally(*arrays, **others))  # type: ignore[arg-type]

    empty = jax.eval_shape(lambda: protocol.empty(modes=modes, steps=steps))
    theirs = plain and (lambda tally, arrays, others: plain(*arrays, others.get("probs")))
    return Program(name, step, (empty, forecast, others), theirs)


def _tallies() -> Iterator[Program]:
    for name, modes, steps, width, plain in protocols._ROWS:
        protocol, forecast = jaxeval.protocol(name), _forecast((SCENES, width), modes, steps)
        probs = _shaped(SCENES, modes) if protocol.joint else _shaped(SCENES, width, modes)
        others: dict[str, object] = {} if name in ("eth_ucy", "trajnetpp") else {"probs": probs}
        flat = functools.partial(protocols._flat, plain)
        yield _step(f"{name} tally, K={modes}", protocol, forecast, others, flat)


def _added_metrics() -> Iterator[Program]:
    """What the presets leave out, or report only when given another input."""
    agents = (SCENES, _AGENTS)
    forecast, eth_ucy = _forecast(agents, 20, 12), jaxeval.protocol("eth_ucy")
    with_pairs = eth_ucy.with_metrics("kde_nll", "collision_rate")
    yield _step("eth_ucy tally, KDE and collisions", with_pairs, forecast, {})
    presets = [
        jaxeval.protocol(record.name).metrics for record in registry.every(ProtocolRecord) if record.rules
    ]
    rest = sorted(set(MEASURES).difference(*presets, with_pairs.metrics, ["off_road"]))
    others: dict[str, object] = {
        "probs": _shaped(*agents, 20),
        "scales": forecast[0],
        "last_position": _shaped(*agents, 2),
    }
    yield _step("eth_ucy tally, every other metric", eth_ucy.with_metrics(*rest), forecast, others)
    sliced, labels = eth_ucy.by(kind=["adult", "child", "cyclist"]), _shaped(*agents, dtype=np.int32)
    yield _step("eth_ucy tally, three slices", sliced, forecast, {"groups": labels})
    trajnetpp, samples = jaxeval.protocol("trajnetpp"), _forecast(agents, 50, 12)
    yield _step("trajnetpp tally, K=50 with neighbours", trajnetpp, samples, {"target_valid": samples[2]})
    off_road, focal = jaxeval.protocol("av2").with_metrics("off_road"), _forecast((SCENES, 1), _MODES, _STEPS)
    yield _step(
        "av2 tally, off-road", off_road, focal, {"probs": _shaped(SCENES, 1, _MODES), "drivable": _polygons()}
    )


def _packed() -> Iterator[Program]:
    agents = SCENES * _AGENTS
    scene: dict[str, object] = {"scene": _shaped(agents, dtype=np.int32)}
    eth_ucy, forecast = jaxeval.protocol("eth_ucy"), _forecast((agents,), 20, 12)
    yield _step("eth_ucy tally, packed", eth_ucy, forecast, scene)
    with_pairs = eth_ucy.with_metrics("kde_nll", "collision_rate")
    yield _step("eth_ucy tally, packed, KDE and collisions", with_pairs, forecast, scene)
    for name, rows in (("av2", agents), ("av2_multi_agent", SCENES)):
        others = scene | {"probs": _shaped(rows, _MODES)}
        yield _step(
            f"{name} tally, packed", jaxeval.protocol(name), _forecast((agents,), _MODES, _STEPS), others
        )


def _waymo() -> Iterator[Program]:
    def step(state: jaxeval.waymo.MotionState, arrays: dict[str, Array]) -> jaxeval.waymo.MotionState:
        return state.merge(jaxeval.waymo.motion_state(**arrays))  # type: ignore[arg-type]

    state = jax.eval_shape(lambda: jaxeval.waymo.MotionState.empty(capacity=2**16))
    for name, groups, members in (("waymo", 8, 1), ("waymo_interaction", 1, 2)):
        arrays = {
            key: jax.ShapeDtypeStruct(
                (_WAYMO_SCENARIOS, *array.shape[1:]), jax.dtypes.canonicalize_dtype(array.dtype)
            )
            for key, array in synthetic.op_arrays(0, 1, groups=groups, members=members).items()
        }
        yield Program(f"{name} state, {_WAYMO_SCENARIOS} scenarios", step, (state, arrays))
