"""One harness that puts every metric through the rules that all of them keep."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable

import chex
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import gaussian_kde, norm

import jaxeval
from tests import reference
from tests.reference import random_case


@dataclasses.dataclass(frozen=True)
class Metric:
    """`call(pred, target, valid, mode_valid)` on a batch, and `expect` of one agent or scene in float64."""

    name: str
    call: Callable
    expect: Callable
    per_scene: bool = False
    nan_gives: float = math.nan
    tolerance: float = 1e-5


def one_mode(function, **options):
    return lambda pred, target, valid, modes: function(pred[..., 0, :, :], target, valid, **options)


def all_modes(function, **options):
    return lambda pred, target, valid, modes: function(pred, target, valid, mode_valid=modes, **options)


def over_modes(reduce, error):
    return lambda pred, target, valid, modes: reduce([error(path, target, valid) for path in pred[modes]])


def joint(function):
    return lambda pred, target, valid, modes: function(pred, target, valid, mode_valid=modes[..., 0, :])


def best_world(error):
    def expect(pred, target, valid, modes):
        agents = np.flatnonzero(valid.any(axis=-1))
        worlds = np.flatnonzero(modes[0])
        return min(np.mean([error(pred[a, k], target[a], valid[a]) for a in agents]) for k in worlds)

    return expect


def by_step(path, target, valid):
    return np.where(
        valid, [math.dist(*points) for points in zip(path.tolist(), target.tolist(), strict=True)], 0
    )


def heading(pred, target, valid, modes):
    start = target[..., 0, :]  # the first step stands in for the last observed one
    steps = valid[..., 1:] & valid[..., :1]
    return jaxeval.heading_error(pred[..., 0, 1:, :], target[..., 1:, :], steps, last_position=start, dt=0.4)


def expect_heading(pred, target, valid, modes):
    errors = reference.heading_errors(pred[0, 1:], target[1:], valid[1:] & valid[0], target[0])
    return [error or 0 for error in errors]


def expect_kde(pred, target, valid, modes):
    samples = pred[modes].astype(float)
    return -np.mean(
        [max(gaussian_kde(samples[:, t].T).logpdf(target[t])[0], -20) for t in np.flatnonzero(valid)]
    )


def mixture(pred, target, valid, modes):
    return jaxeval.mixture_nll(
        pred, target, valid, scales=np.full(pred.shape, 2, np.float32), mode_valid=modes
    )


def expect_mixture(pred, target, valid, modes):
    densities = [
        np.exp(norm.logpdf(target[valid], path[valid].astype(float), 2).sum()) for path in pred[modes]
    ]
    return -math.log(np.mean(densities)) / valid.sum()


def collisions(pred, target, valid, modes):
    return jaxeval.collisions(pred, valid, mode_valid=modes, threshold_m=1.0, between_steps=False)


def expect_collisions(pred, target, valid, modes):
    hit = np.zeros(modes.shape)
    for a, b, k in np.ndindex(len(pred), *modes.shape):
        if a != b and modes[a, k] and modes[b, k]:
            hit[a, k] += any(d < 1 for d in reference.distances(pred[a, k], pred[b, k], valid[a] & valid[b]))
    return hit > 0


def off_road(pred, target, valid, modes):
    """Each agent is a scene, whose road is a diamond around its first true point."""
    if valid.shape != target.shape[:-1]:
        return jaxeval.off_road(pred[..., 1:, :], None, valid)
    xp = np if isinstance(target, np.ndarray) else jnp
    centre = xp.take_along_axis(target, valid.argmax(axis=-1)[..., None, None], axis=-2)
    diamond = jaxeval.ring_edges([[[DIAMOND, 0], [0, DIAMOND], [-DIAMOND, 0], [0, -DIAMOND]]])
    road = jaxeval.Drivable(xp.add(*xp.broadcast_arrays(centre[..., None, :], diamond.astype(np.float32))))
    flags = jaxeval.off_road(
        pred[..., None, :, :, :], road, valid[..., None, :], mode_valid=modes[..., None, :]
    )
    return flags.mean_over(-2)


def expect_off_road(pred, target, valid, modes):
    return modes & (np.abs(pred[:, valid].astype(float) - target[valid][0]).sum(axis=-1) > DIAMOND).any(
        axis=-1
    )


DIAMOND = 6
METRICS = [
    Metric("off_road", off_road, expect_off_road),
    Metric("displacement", one_mode(jaxeval.displacement), lambda p, t, v, m: by_step(p[0], t, v)),
    Metric("ade", one_mode(jaxeval.ade), lambda p, t, v, m: reference.ade(p[0], t, v)),
    Metric("fde", one_mode(jaxeval.fde), lambda p, t, v, m: reference.fde(p[0], t, v)),
    Metric("min_ade", all_modes(jaxeval.min_ade), over_modes(min, reference.ade)),
    Metric("min_fde", all_modes(jaxeval.min_fde), over_modes(min, reference.fde)),
    Metric("miss", all_modes(jaxeval.miss), over_modes(lambda e: min(e) > 2, reference.fde), nan_gives=1),
    Metric(
        "peak_miss",
        all_modes(jaxeval.miss, rule="peak", threshold_m=3.0, inclusive=True),
        over_modes(lambda errors: min(errors) >= 3, reference.peak),
        nan_gives=1,
    ),
    Metric("joint_min_ade", joint(jaxeval.joint_min_ade), best_world(reference.ade), per_scene=True),
    Metric("joint_min_fde", joint(jaxeval.joint_min_fde), best_world(reference.fde), per_scene=True),
    Metric("expected_ade", all_modes(jaxeval.expected_ade), over_modes(np.mean, reference.ade)),
    Metric("expected_fde", all_modes(jaxeval.expected_fde), over_modes(np.mean, reference.fde)),
    Metric("heading_error", heading, expect_heading, tolerance=1e-3),
    Metric("kde_nll", all_modes(jaxeval.kde_nll), expect_kde, tolerance=1e-3),
    Metric("mixture_nll", mixture, expect_mixture),
    Metric("collisions", collisions, expect_collisions, per_scene=True),
]
# Short and long horizons take different loops, and XLA changes its own above about 4,096 elements.
SMALL, LARGE = {"modes": 9}, {"scenes": 41, "agents": 11, "modes": 13, "steps": 19}

pytestmark = pytest.mark.parametrize("metric", METRICS, ids=lambda metric: metric.name)


def arrays(**sizes):
    case = random_case(**(sizes or SMALL))
    return [case[name] for name in ("pred", "target", "valid", "mode_valid")]


def assert_same(metric, result, expected):
    np.testing.assert_array_equal(result.valid, expected.valid)
    np.testing.assert_allclose(result.value, expected.value, rtol=metric.tolerance, atol=metric.tolerance)


@functools.cache
def value_and_gradient(metric):
    def mean(pred, target, valid, modes):
        result = metric.call(pred, target, valid, modes)
        return result.mean(), result

    return jax.jit(jax.value_and_grad(mean, argnums=(0, 1), has_aux=True))


@pytest.mark.parametrize("sizes", [SMALL, LARGE], ids=["small", "large"])
def test_agrees_with_a_float64_loop(metric, sizes):
    inputs = arrays(**sizes)
    result = jax.device_get(metric.call(*inputs))
    scored = inputs[2].any(axis=(1, 2) if metric.per_scene else 2)
    for index in list(map(tuple, np.argwhere(scored)))[:12]:
        expected = metric.expect(*(array[index] for array in inputs))
        np.testing.assert_allclose(
            result.value[index], expected, rtol=metric.tolerance, atol=metric.tolerance
        )
    assert result.valid[scored].any()
    assert not result.valid[~scored].any()
    assert not result.value[~result.valid].any()


def test_is_the_same_under_vmap_scan_and_shard_map_with_one_trace_and_no_sync(metric):
    inputs = jax.device_put(arrays())
    mesh, spec = (
        jax.sharding.Mesh(np.array(jax.devices()[:1]), "scenes"),
        jax.sharding.PartitionSpec("scenes"),
    )

    @jax.jit
    @chex.assert_max_traces(n=1)
    def transformed(*inputs):
        return (
            jax.vmap(metric.call)(*inputs),
            jax.lax.scan(lambda _, scene: (None, metric.call(*scene)), None, inputs)[1],
            jax.shard_map(metric.call, mesh=mesh, in_specs=spec, out_specs=spec)(*inputs),
        )

    chex.clear_trace_counter()
    with jax.numpy_rank_promotion("raise"), jax.transfer_guard_device_to_host("disallow"):
        transformed(*inputs)
        results = transformed(*inputs)
    for result in results:
        assert_same(metric, result, metric.call(*inputs))


@contextlib.contextmanager
def float64():
    jax.config.update("jax_enable_x64", True)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", False)


def test_gradient_agrees_with_finite_differences(metric):
    inputs = arrays()
    with float64():
        pred, target = (array.astype(float) for array in inputs[:2])
        directions = [
            np.random.default_rng(seed).normal(size=a.shape) for seed, a in enumerate((pred, target))
        ]

        def at(step):
            return value_and_gradient(metric)(
                pred + step * directions[0], target + step * directions[1], *inputs[2:]
            )

        slope = sum(float((gradient * d).sum()) for gradient, d in zip(at(0)[1], directions, strict=True))
        assert slope == pytest.approx(float(at(1e-7)[0][0] - at(-1e-7)[0][0]) / 2e-7, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("filler", [99.0, np.nan, np.inf, -3e38])
def test_filler_changes_no_value_and_no_gradient(metric, filler):
    pred, target, valid, modes = arrays()
    if metric.name.startswith("joint"):
        modes = np.broadcast_to(modes[:, :1], modes.shape)
    counted = (valid[:, :, None] & modes[..., None])[..., None]
    filled = (
        np.where(counted, pred, np.float32(filler)),
        np.where(valid[..., None], target, np.float32(filler)),
    )
    clean, dirty = (value_and_gradient(metric)(*points, valid, modes) for points in ((pred, target), filled))
    chex.assert_trees_all_equal(dirty, clean)
    chex.assert_tree_all_finite(dirty)
    assert not np.where(counted, 0, dirty[1][0]).any()
    chex.assert_trees_all_equal(metric.call(*filled, valid, modes), metric.call(pred, target, valid, modes))


@pytest.mark.parametrize("cut", [(2, np.s_[..., :1]), (1, np.s_[..., :1, :]), (2, np.s_[:1])], ids=str)
def test_refuses_shapes_that_would_broadcast(metric, cut):
    inputs, (which, index) = arrays(), cut
    if metric.name == "collisions" and which == 1:
        which = 0  # it reads no target, so the forecast loses its steps instead
    inputs[which] = inputs[which][index]
    chex.disable_asserts()
    try:
        with pytest.raises(ValueError, match=r"shape \(.*\(\d"):
            jax.eval_shape(metric.call, *inputs)
    finally:
        chex.enable_asserts()


@pytest.mark.parametrize("sizes", [SMALL, LARGE], ids=["small", "large"])
@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
def test_never_skips_a_counted_value_that_is_not_finite(metric, sizes, fault):
    inputs = arrays(**sizes)
    inputs[0][0, 0, 1] = inputs[1][0, 0] + 0.1  # a hit, which the fault in another mode must undo
    clean = jax.device_get(metric.call(*inputs))
    inputs[0][0, 0, 0, -1, 1] = fault
    value = np.asarray(metric.call(*inputs).value)
    first = 0 if metric.per_scene else (0, 0)
    assert np.isfinite(clean.value[first]).all() and np.max(clean.value[first]) != metric.nan_gives
    np.testing.assert_equal(np.max(value[first]), metric.nan_gives)
    np.testing.assert_array_equal(value[1:], clean.value[1:])


def test_the_mean_of_nothing_is_nan_with_count_zero(metric):
    pred, target, valid, modes = arrays()
    (mean, result), gradients = value_and_gradient(metric)(pred, target, np.zeros_like(valid), modes)
    assert np.isnan(mean)
    assert result.count() == 0
    assert not any(np.any(gradient) for gradient in gradients)


def test_float64_at_map_magnitudes_keeps_its_precision(metric):
    pred, target, valid, modes = arrays()
    far = [points.astype(float) + np.array([4e6, -5e5]) for points in (pred, target)]
    assert_same(metric, metric.call(*far, valid, modes), metric.call(pred, target, valid, modes))


def test_float32_at_map_magnitudes_gives_no_number(metric):
    pred, target, valid, modes = arrays()
    # Collisions have no truth, by which to tell a map's frame from a forecast that has run away.
    far = [points + np.float32([4e6, -5e5]) for points in (pred, target)]
    result = metric.call(*far, valid, modes)
    assert result.valid.any()
    assert np.isnan(result.value[result.valid]).all() == (metric.name != "collisions")


def test_bfloat16_is_computed_in_float32(metric):
    pred, target, valid, modes = arrays()
    narrow = [points.astype(jnp.bfloat16) for points in (pred, target)]
    result = metric.call(*narrow, valid, modes)
    assert result.value.dtype == jnp.float32
    assert_same(metric, result, metric.call(*(points.astype(np.float32) for points in narrow), valid, modes))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowers_for_accelerators_with_no_matmul(metric, platform):
    exported = jax.export.export(jax.jit(metric.call), platforms=[platform])(*arrays(**LARGE))
    assert "stablehlo.subtract" in exported.mlir_module()
    assert "dot_general" not in exported.mlir_module()
