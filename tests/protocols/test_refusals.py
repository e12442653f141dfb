"""Input that would give a wrong number is refused, and the honest input next to it is scored."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from jaxeval import InputError, protocol
from jaxeval.metrics.masked import Masked
from jaxeval.protocols.measures import MEASURES, Measure, template
from tests.compiled import jitted_tally
from tests.reference import random_case

AV2, ETH = protocol("av2"), protocol("eth_ucy")
CASE = random_case(modes=6)
PRED, TARGET, VALID = CASE["pred"], CASE["target"], CASE["valid"]
PERFECT = np.repeat(TARGET[:, :, None], 6, axis=2)
LOGITS = np.random.default_rng(0).normal(size=(3, 4, 6)).astype(np.float32)
UTM = np.array([500_000.0, 5_400_000.0])


def test_a_third_coordinate_needs_a_rule():
    pred, target = np.float32([[[[3, 0, 4]]]]), np.zeros((1, 1, 3))
    for call in (ETH.tally, ETH.measure, jitted_tally(ETH)):
        with pytest.raises(InputError, match="dimensions=3"):
            call(pred, target)
    spatial = ETH.replace(dimensions=3)
    assert spatial.tally(pred, target).compute()["FDE"] == 5
    assert spatial.signature.startswith("protocol:eth_ucy(dimensions=3)")


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_a_narrow_softmax_may_be_cast_to_float32(dtype):
    probs = np.asarray(jax.nn.softmax(jnp.asarray(LOGITS, dtype)), np.float32)
    assert np.abs(probs.sum(-1) - 1).max() > jnp.finfo(dtype).eps / 4
    for call in (AV2.tally, jitted_tally(AV2)):
        result = call(PERFECT, TARGET, VALID, probs=probs).compute()
        assert (result["minFDE_6"], result["MR_6"]) == (0, 0)


@pytest.mark.parametrize("probs", [[0.3, 0.2, 0.2, 0.1, 0.1, 0.095], 0.5 ** np.arange(1, 7), [0.25] * 6])
def test_probabilities_that_do_not_sum_to_one_are_refused(probs):
    with pytest.raises(InputError, match="sum to 1"):
        AV2.tally(PERFECT, TARGET, VALID, probs=np.broadcast_to(np.float32(probs), LOGITS.shape))


@pytest.mark.may_skip  # torch is on one line of CI
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_logits_are_refused_from_any_library_on_the_host(library):
    if library == "torch":
        logits = pytest.importorskip("torch").tensor(LOGITS, requires_grad=True)
    else:
        logits = jax.device_put(LOGITS, jax.devices("cpu")[0])
    for call in (AV2.tally, AV2.measure):
        with pytest.raises(InputError, match="apply softmax"):
            call(PERFECT, TARGET, VALID, probs=logits)


@pytest.mark.parametrize("name", ["av1", "av2_multi_agent"])
def test_logits_under_jit_leave_no_number(name):
    chosen = protocol(name)
    tally = jitted_tally(chosen)(PERFECT, TARGET, VALID, probs=LOGITS[:, 0] if chosen.joint else LOGITS)
    assert all(map(math.isnan, tally.compute().values()))
    assert tally.counter("agents_with_invalid_probabilities") == VALID.any(-1).sum()


def test_an_agent_with_no_mode_is_a_miss_and_no_fault_of_the_probabilities():
    mode_valid = CASE["mode_valid"].copy()
    mode_valid[0, 0] = False
    result = AV2.tally(PERFECT, TARGET, VALID, probs=CASE["probs"], mode_valid=mode_valid).scalars()
    assert (result["non_finite_agents"], result["MR_6"]) == (1, 1 / VALID.any(-1).sum())


def off_by(error, origin):
    """Float64 `pred`, `target` and `valid`."""
    return (TARGET + origin + [error, 0])[:, :, None], TARGET + origin, VALID


def test_float32_too_coarse_for_the_errors_is_refused_by_the_report():
    pred, target, valid = far = off_by(0.05, UTM)
    step, near = jitted_tally(ETH), ETH.tally(*far)
    assert near.compute()["ADE"] == pytest.approx(0.05, abs=1e-6)
    assert step(*jaxeval.recentre(*far), valid).compute()["ADE"] == pytest.approx(0.05, abs=1e-6)
    narrow = np.float32(pred), np.float32(target)
    for tally in (
        step(*far),
        near.merge(step(*far)),
        ETH.tally(*narrow, valid),
        ETH.tally(narrow[0], target, valid),
        step(*jaxeval.recentre(pred, narrow[1], valid), valid),
        ETH.tally(*(np.float16(points) for points in off_by(0.05, np.array([3000.0, 0]))[:2]), valid),
    ):
        with pytest.raises(InputError, match="recentre"):
            tally.compute()
    assert np.isnan(jax.jit(ETH.measure)(*far).metrics["ADE"].value[0, 0])


@pytest.mark.parametrize(("error", "origin"), [(0, 4000), (0.05, -8000), (0.5, 40_000), (400, 300_000)])
def test_city_coordinates_and_errors_far_above_the_rounding_pass(error, origin):
    pred, target, valid = off_by(error, np.array([origin, 2500.0]))
    target = np.where(valid[..., None], target, 9e6)
    result = jitted_tally(ETH)(pred, target, valid).scalars()
    assert result["ADE"] == pytest.approx(error, rel=0.01)
    assert not any("coarse" in key for key in result)


def test_recentring_one_scene_keeps_its_agents_apart():
    target = UTM + np.array([[[0.0, 0], [1, 0]], [[0, 9], [1, 9]]])
    pred, target = jaxeval.recentre(target[:, None], target)
    assert jax.jit(jaxeval.collisions)(pred).mean() == 0
    assert np.abs(target).max() == 9


@pytest.mark.parametrize("scenes_apart", [600, 3e4])  # the former reach further than one origin can serve
def test_recentring_packed_agents_keeps_each_scene_whole_without_being_told(scenes_apart):
    random, scene = np.random.default_rng(0), np.arange(120) // 4
    target = UTM + scenes_apart * scene[:, None, None] + random.uniform(0, 50, (120, 3, 2))
    valid = random.random((120, 3)) < 0.7
    valid[0], target[~valid] = False, 0
    pred, moved = jaxeval.recentre(target + 0.1, target, valid)
    shifts = target - moved
    for number in range(30):
        assert np.ptp(shifts[scene == number][valid[scene == number]], axis=0).max() < 5e-4
    np.testing.assert_allclose((pred - moved)[valid], 0.1, atol=5e-4)


@pytest.mark.parametrize("scale", [-1.0, 0.0])
def test_scales_must_be_positive_where_they_count(scale):
    likelihood, scales = protocol("eth_ucy", metrics="gaussian_nll"), np.ones_like(PRED)
    expected = likelihood.tally(**CASE, scales=scales).compute()
    scales[~(VALID[:, :, None] & CASE["mode_valid"][..., None])] = scale
    assert likelihood.tally(**CASE, scales=scales).compute() == expected
    assert jaxeval.mixture_nll(**CASE, scales=scales).mean() == pytest.approx(expected["Gaussian-NLL"])
    scales[0, 0, 1, 2, 0] = scale
    under_jit = jitted_tally(likelihood)
    for call in (
        likelihood.tally,
        likelihood.measure,
        jaxeval.mixture_nll,
        lambda **a: under_jit(**a).report(),
    ):
        with pytest.raises(InputError, match="not positive"):
            call(**CASE, scales=scales)


def test_a_mask_of_another_number_of_modes_is_refused():
    for call in (ETH.tally, ETH.measure, jaxeval.min_ade, jaxeval.losses.winner_takes_all):
        with pytest.raises(InputError, match=r"mode_valid has shape \(3, 4, 5\)"):
            call(PRED, TARGET, VALID, mode_valid=CASE["mode_valid"][..., :5])


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        (AV2.with_metrics("heading"), "needs last_position"),
        (ETH.with_metrics("heading"), "needs last_position"),
        (ETH.replace(metrics="heading"), "needs last_position"),
        (AV2.with_metrics("neighbour_collisions"), "needs target_valid"),
        (AV2.with_metrics("log_likelihood"), "no value for forecasts of 6 modes"),
        (ETH.replace(miss_threshold_m=1), "miss_threshold_m has no effect.*miss_rate"),
        (ETH.replace(name="mine", miss_threshold_m=1), "miss_threshold_m has no effect"),
        (ETH.replace(miss_rule="peak"), "miss_rule has no effect"),
        (ETH.replace(miss_inclusive=True), "miss_inclusive has no effect"),
        (ETH.replace(brier_mode="joint_minimum"), "brier_mode has no effect"),
        (AV2.replace(collision_threshold_m=1), "collision_threshold_m has no effect"),
        (AV2.replace(max_modes=3), "max_modes has no effect"),
        (AV2.replace(metrics="kde_nll", top_k=3), "top_k has no effect"),
        (protocol("trajnetpp", ade_mode="best_fde"), "ade_mode has no effect"),
        (protocol("unitraj", probability_ties="last"), "probability_ties has no effect"),
    ],
)
def test_what_can_have_no_effect_is_refused(chosen, message):
    for call in (chosen.tally, chosen.measure):
        with pytest.raises(InputError, match=message):
            call(**CASE)


@pytest.mark.parametrize(
    "chosen",
    [
        protocol("eth_ucy", miss_threshold_m=1).with_metrics("miss_rate"),
        protocol("eth_ucy", miss_threshold_m=1).with_metrics("probabilistic"),
        protocol("av2", collision_threshold_m=1).with_metrics("collision_rate"),
        protocol("av2", dt=0.5, unit="px", by_step=True),
        protocol("nuscenes", metrics="min_ade"),
        protocol("nuscenes", metrics="min_ade").replace(name="mine"),
        protocol("trajnetpp"),
    ],
)
def test_rules_before_their_metric_and_those_of_the_preset_pass(chosen):
    assert jax.eval_shape(chosen.tally, **CASE).layout == chosen.empty(modes=6, steps=7).layout


def test_waymo_is_no_unknown_protocol():
    with pytest.raises(InputError, match=r"jaxeval\.waymo\.motion_metrics"):
        protocol("waymo")


def test_a_measure_of_the_wrong_shape_fails_when_it_is_traced(monkeypatch):
    per_mode = Measure(lambda top: (Masked(top.fde, top.fde > 0),), (template("odd", "", ""),))
    monkeypatch.setitem(MEASURES, "odd", per_mode)
    with pytest.raises(AssertionError, match="odd"):
        jax.eval_shape(ETH.with_metrics("odd").tally, **CASE)


@pytest.mark.may_skip  # torch is on one line of CI
def test_tensors_on_a_device_that_jax_lacks_go_by_the_host():
    torch = pytest.importorskip("torch")

    class Elsewhere(torch.Tensor):
        is_cuda = jax.default_backend() == "cpu"

        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def refuse(self, *arguments, **options):
            raise TypeError("it is not on the host")

        __dlpack__ = __array__ = numpy = refuse

    tensors = {name: torch.tensor(array).as_subclass(Elsewhere) for name, array in CASE.items()}
    assert AV2.tally(**tensors).compute() == AV2.tally(**CASE).compute()
