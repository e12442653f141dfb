"""Packed agents give the padded form's numbers, or are refused."""

import jax
import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.metrics import packed_collision
from jaxeval.protocols import plan
from jaxeval.protocols.rules import presets
from jaxeval.protocols.tally import Tally
from tests.compiled import jitted_tally
from tests.drivable.polygons import awkward_points, edges_of, random_polygons
from tests.drivable.polygons import padded as polygons_padded
from tests.reference import random_case

SCENES, AGENTS, MODES, STEPS = 11, 5, 6, 9
WORLDS = jaxeval.protocol("av2_multi_agent")
EXTRAS = (
    "kde_nll",
    "collision_rate",
    "expected_error",
    "gaussian_nll",
    "laplace_nll",
    "heading",
    "brier",
    "rmse",
)
PROTOCOLS = {name: jaxeval.protocol(name) for name in presets()} | {
    "extras": jaxeval.protocol("eth_ucy", collision_threshold_m=1).with_metrics(*EXTRAS),
    "horizons": WORLDS.replace(top_k=4, horizons=5, final_step="required", brier_mode="joint_minimum"),
}


def both_forms(protocol, seed=0):
    """A padded batch, and its agents packed: all that count, and some that do not."""
    case, random = random_case(SCENES, AGENTS, MODES, STEPS, seed=seed), np.random.default_rng(seed)
    case["valid"][3] = False
    scored = case["valid"].any(axis=-1)
    kept = scored | (random.random(scored.shape) < 0.5)
    kept[3] = False
    case["mode_valid"] &= kept[..., None]
    case |= {
        "last_position": random.normal(size=(SCENES, AGENTS, 2)).astype(np.float32),
        "target_valid": (case["valid"] | (random.random(case["valid"].shape) < 0.5)) & kept[..., None],
        "scales": np.abs(case["pred"]) + 1,
        "groups": random.integers(-1, 3, scored.shape),
    }
    packed = {name: array[kept] for name, array in case.items()} | {"scene": np.nonzero(kept)[0]}
    if protocol.joint:
        for name in ("probs", "mode_valid"):
            case[name] = case[name][np.arange(SCENES), kept.argmax(axis=1)]
            packed[name] = case[name][packed["scene"]]
    return case, packed


def without_groups(case):
    return {name: array for name, array in case.items() if name != "groups"}


def same(tally):
    return pytest.approx(tally.scalars(), rel=3e-6, abs=3e-6, nan_ok=True)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_packed_agents_score_as_padded_ones(name):
    protocol = PROTOCOLS[name].replace(by_step=True).by(kind="abc")
    under_jit = jitted_tally(protocol)
    for seed in range(3):
        case, packed = both_forms(protocol, seed)
        if seed == 2:
            case["pred"][0, 0, 1], packed["pred"][0, 1] = np.nan, np.nan
        padding = {name: np.zeros_like(a, shape=(60 - len(a), *a.shape[1:])) for name, a in packed.items()}
        padding["scene"][:] = packed["scene"][-1]
        packed = {name: np.concatenate([array, padding[name]]) for name, array in packed.items()}
        padded, tally = protocol.tally(**case), under_jit(**packed)
        assert tally.scalars() == same(padded)
        for row, expected in zip(tally.report().rows.values(), padded.report().rows.values(), strict=True):
            assert row.counts == expected.counts
            assert row.error_by_step == pytest.approx(expected.error_by_step, rel=3e-6, nan_ok=True)
        assert tally.merge(padded).scalars() == same(padded.merge(padded))


@pytest.mark.parametrize("jit", [False, True], ids=["eager", "jit"])
def test_scene_numbers_are_right_or_refused(jit):
    case, packed = map(without_groups, both_forms(WORLDS))
    tally, expected, scene = (
        jitted_tally(WORLDS) if jit else WORLDS.tally,
        WORLDS.tally(**case),
        packed["scene"],
    )
    by_number = {name: case[name] for name in ("probs", "mode_valid")}
    in_order = {name: array[np.unique(scene)] for name, array in by_number.items()}
    large = scene * 3 - 7 if jit else (scene << 32) + 5
    for change in ({}, by_number, {"scene": large}, in_order, in_order | {"scene": large}):
        assert tally(**packed | change).scalars() == same(expected)
    for change in ({"scene": scene[::-1]}, {"scene": scene % 4}, by_number | {"scene": scene + 1}):
        with pytest.raises(InputError, match="must not decrease"):
            tally(**packed | change).compute()
    with pytest.raises(InputError, match="must hold integers"):
        tally(**packed | {"scene": scene / 2})


@pytest.mark.parametrize("name", ["probs", "mode_valid"])
def test_a_scenes_agents_must_agree_on_its_worlds(name):
    packed = without_groups(both_forms(WORLDS)[1])
    second = np.flatnonzero(packed["valid"].any(axis=-1))[1]
    packed[name][second, :2] = packed[name][second, 1::-1] if name == "probs" else False
    for tally in (WORLDS.tally, jitted_tally(WORLDS)):
        with pytest.raises(InputError, match="1 agents differ from their scene's first"):
            tally(**packed).compute()


def test_each_agent_has_its_scenes_value():
    case, packed = map(without_groups, both_forms(WORLDS))
    padded, measured = WORLDS.measure(**case), WORLDS.measure(**packed)
    metric, scored = measured.metrics["avgMinFDE_6"], packed["valid"].any(axis=-1)
    np.testing.assert_array_equal(metric.valid, scored)
    expected = np.asarray(padded.metrics["avgMinFDE_6"].value)[packed["scene"]]
    np.testing.assert_allclose(metric.value, np.where(scored, expected, 0), rtol=1e-6)
    added_up = jax.jit(Tally.of, static_argnums=0)(plan.layout(WORLDS, MODES, STEPS), measured, {})
    assert added_up.scalars() == same(WORLDS.tally(**case))


def test_float64_scenes_at_map_magnitudes_keep_their_collisions():
    case, packed = map(without_groups, both_forms(WORLDS))
    far = np.random.default_rng(0).uniform(4e5, 5e6, (SCENES, 2))[packed["scene"]]
    pred, target = packed["pred"] + far[:, None, None], packed["target"] + far[:, None]
    target[~packed["valid"]], packed["last_position"] = 0, None
    moved = jaxeval.recentre(pred, target, packed["valid"], scene=packed["scene"])
    for pred, target in ((pred, target), moved):  # noqa: B020
        assert WORLDS.tally(**packed | {"pred": pred, "target": target}).scalars() == same(
            WORLDS.tally(**case)
        )


def test_a_scene_beyond_the_bound_is_refused_under_jit():
    protocol, scene = jaxeval.protocol("eth_ucy", metrics="collision_rate"), np.zeros(300, int)
    pred = np.arange(300, dtype=np.float32).repeat(2).reshape(300, 1, 1, 2)
    pred[-1] = pred[0]
    tally = jax.jit(protocol.tally, static_argnames="max_agents")
    with pytest.raises(InputError, match="give a larger max_agents"):
        tally(pred, pred[:, 0], scene=scene).compute()
    for result in (
        protocol.tally(pred, pred[:, 0], scene=scene),
        tally(pred, pred[:, 0], scene=scene, max_agents=300),
    ):
        assert result.compute() == pytest.approx({"collision_rate": 2 / 300})


@pytest.mark.parametrize(("max_agents", "between_steps"), [(5, False), (7, True), (31, False), (256, True)])
def test_the_accelerators_search_finds_the_same_collisions(max_agents, between_steps):
    case = random_case(SCENES, AGENTS, MODES, STEPS)
    pred, valid, mode_valid = (
        case[name].reshape(-1, *case[name].shape[2:]) for name in ("pred", "valid", "mode_valid")
    )
    followers = np.tile(np.arange(AGENTS)[::-1], SCENES)
    search = jax.jit(packed_collision._all_pairs, static_argnums=(4, 5, 6))
    hit, _ = search(pred, valid, mode_valid, followers, max_agents, 0.7, between_steps)
    expected = jaxeval.collisions(
        case["pred"],
        case["valid"],
        mode_valid=case["mode_valid"],
        threshold_m=0.7,
        between_steps=between_steps,
    )
    np.testing.assert_array_equal(hit.reshape(expected.value.shape), expected.value)


def test_off_road_takes_a_map_for_each_scene():
    protocol, random = jaxeval.protocol("unitraj", metrics="off_road"), np.random.default_rng(0)
    polygons, far = [random_polygons(random) for _ in range(5)], np.array([4e6, -5e5])
    paths = np.stack([awkward_points(random, own, 7 * 4 * 3).reshape(7, 4, 3, 2) for own in polygons])
    area, kept = polygons_padded([edges_of(own) for own in polygons]), random.random((5, 7)) < 0.6
    pred, target, scene = paths[:, :, :3], paths[:, :, 3], np.nonzero(kept)[0]
    expected = same(protocol.tally(pred, target, kept[..., None].repeat(3, axis=-1), drivable=area))
    assert jitted_tally(protocol)(pred[kept], target[kept], scene=scene, drivable=area).scalars() == expected
    area = area._replace(edges=area.edges + far)
    assert (
        protocol.tally(pred[kept] + far, target[kept] + far, scene=scene, drivable=area).scalars() == expected
    )


@pytest.fixture
def optimised():
    """Compiles as users do. The bound on a long sum counts on the lanes of a vectorised loop."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("agents", [70 * 7489, 70 * 20_000])  # just below and well above one loop's limit
def test_a_large_packed_batch_sums_exactly_at_each_step(agents):
    pred = np.full((agents, 1, 2, 2), [1.1, 0], np.float32)
    tally = jaxeval.protocol("eth_ucy").tally(pred, 0 * pred[:, 0], scene=np.arange(len(pred)) // 7)
    row = tally.report().rows["all"]
    assert [row.metrics["ADE"], *row.error_by_step] == pytest.approx([float(np.float32(1.1))] * 3, rel=1e-7)
    assert row.scenes == agents // 7


def test_no_agents_are_an_empty_tally():
    packed = {name: array[:0] for name, array in without_groups(both_forms(WORLDS)[1]).items()}
    assert WORLDS.tally(**packed).scalars() == same(WORLDS.empty(modes=MODES, steps=STEPS))
