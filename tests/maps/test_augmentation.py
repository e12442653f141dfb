"""Augmentation beside complex arithmetic in float64."""

import jax
import numpy as np
import pytest

import jaxeval

MIRROR, ANGLE, SCALE = np.array([True, False, True]), np.array([0.4, -2.9, 7.0]), np.array([1.0, 0.5, 1.3])


@pytest.fixture
def inputs():
    random = np.random.default_rng(0)

    def masked(valid, *more):
        return np.where(
            valid.reshape(valid.shape + (1,) * len(more)), random.normal(0, 9, valid.shape + more), np.nan
        )

    seen, lines, signals, edges = (random.random(s) < 0.7 for s in ((3, 4, 5), (3, 6, 20), (3, 7, 5), (3, 8)))
    road_map = jaxeval.Map(
        masked(lines, 2),
        lines,
        random.integers(0, 21, (3, 6)),
        width=random.random((3, 6)),
        speed_limit=random.random((3, 6)),
        signal_position=masked(signals.any(axis=-1), 2),
        signal_valid=signals,
        drivable_edges=masked(edges, 2, 2),
        drivable_valid=edges,
    )
    observed = jaxeval.Observed(
        masked(seen, 2), masked(seen, 2), masked(seen), seen, size=random.random((3, 4, 2)), map=road_map
    )
    return observed, random.normal(0, 9, (3, 4, 9, 2)), random.uniform(-3, 3, (3, 4, 9))


def test_agrees_with_complex_arithmetic(inputs):
    moved = jax.device_get(jax.jit(jaxeval.augment)(*inputs, mirror=MIRROR, angle=ANGLE, scale=SCALE))
    for scene in range(3):
        (old, old_target, old_heading), (new, new_target, new_heading) = jax.tree.map(
            lambda array, scene=scene: array[scene], (inputs, moved)
        )
        sign, turn = -1 if MIRROR[scene] else 1, np.exp(1j * ANGLE[scene])
        for before, after in (
            (old.position, new.position),
            (old.velocity, new.velocity),
            (old_target, new_target),
            (old.map.points, new.map.points),
            (old.map.signal_position, new.map.signal_position),
            (old.map.drivable_edges[:, ::sign], new.map.drivable_edges),
        ):
            expected = np.nan_to_num(before) @ [1, sign * 1j] * turn * SCALE[scene]
            np.testing.assert_allclose(after @ [1, 1j], expected, atol=2e-5)
        for before, after in ((old.heading, new.heading), (old_heading, new_heading)):
            expected = np.angle(np.exp(sign * 1j * np.nan_to_num(before)) * turn)
            np.testing.assert_allclose(after, np.where(np.isnan(before), 0, expected), atol=2e-5)
        for before, after in (
            (old.size, new.size),
            (old.map.width, new.map.width),
            (old.map.speed_limit, new.map.speed_limit),
        ):
            np.testing.assert_allclose(after, before * SCALE[scene], rtol=1e-6)
        np.testing.assert_array_equal(new.map.type, old.map.type)


def test_an_item_with_no_map_takes_single_values():
    item = jaxeval.prepare("simulated")[0]
    observed, target, heading = jax.jit(jaxeval.augment)(item["observed"], item["target"], mirror=True)
    np.testing.assert_array_equal(target, item["target"] * [1, -1])
    assert observed.map is None and heading is None


def test_wrong_shapes_are_refused(inputs):
    with pytest.raises(ValueError, match=r"angle has shape \(4,\), expected \(3,\)"):
        jaxeval.augment(*inputs, angle=np.zeros(4))
    with pytest.raises(ValueError, match=r"\(1, 4, 9\) does not start with the scenes' \(3,\)"):
        jax.eval_shape(jaxeval.augment, inputs[0], inputs[1][:1])


@pytest.mark.may_skip
def test_takes_the_tensors_of_a_data_loader(inputs):
    tensors = jax.tree.map(pytest.importorskip("torch").tensor, inputs)
    moved, expected = (jaxeval.augment(*given, mirror=MIRROR, angle=ANGLE) for given in (tensors, inputs))
    jax.tree.map(np.testing.assert_array_equal, moved, expected)
