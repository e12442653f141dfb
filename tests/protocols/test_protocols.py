"""Protocols and their tallies against float64 loops, and what a tally promises."""

import dataclasses
import json

import jax
import jax.export
import numpy as np
import pytest

import jaxeval
from jaxeval.protocols import large_batches
from jaxeval.protocols.rules import presets
from tests import reference
from tests.reference import random_case

SIZES = {"scenes": 24, "agents": 5, "modes": 6, "steps": 9}


def case_for(protocol, **sizes):
    case = random_case(**(SIZES | sizes))
    if protocol.joint:
        case |= {name: case[name][:, 0] for name in ("probs", "mode_valid")}
    return case


def approx(expected):
    return pytest.approx(
        float(expected) if isinstance(expected, jax.Array) else expected, rel=2e-6, abs=2e-6, nan_ok=True
    )


def test_single_agent_protocols_agree_with_the_loop():
    case = random_case(**SIZES)
    results = {
        name: jaxeval.protocol(name).tally(**case).compute() for name in ("av2", "av1", "nuscenes", "unitraj")
    }
    expected = {name: {} for name in results}
    for k in (1, 3, 5, 6, 10):
        loop = reference.marginal_means(case, k)
        minima = {"minADE": loop["min_ade"], "minFDE": loop["min_fde"]}
        av2 = minima | {"MR": loop["missed"], "brier-minFDE": loop["min_fde"] + loop["brier"]}
        av1 = av2 | {
            "minADE": loop["ade_at_best"],
            "brier-minADE": loop["ade_at_best"] + loop["brier"],
            "p-minADE": loop["ade_at_best"] + loop["log_penalty"],
            "p-minFDE": loop["min_fde"] + loop["log_penalty"],
            "p-MR": loop["p_missed"],
        }
        for name, depths, values in (
            ("av2", (1, 6), av2 | ({"ADE_at_minFDE": loop["ade_at_best"]} if k > 1 else {})),
            ("av1", (1, 3, 6), av1),
            ("nuscenes", (1, 5, 10), minima | {"MissRate": loop["missed_anywhere"]}),
            ("unitraj", (6,), av2),
        ):
            expected[name] |= {f"{key}_{k}": value for key, value in values.items() if k in depths}
    for name, result in results.items():
        assert result == approx(expected[name]), name


def test_derived_rules_agree_with_the_loop():
    case = random_case(**SIZES | {"modes": 15})
    derived = jaxeval.protocol("av2", top_k=4, brier_mode="joint_minimum", ade_mode="best_fde").with_metrics(
        "brier"
    )
    result, loop = derived.tally(**case).compute(), reference.marginal_means(case, 4)
    assert [result[key] for key in ("brier-minFDE_4", "minADE_4", "Brier_4")] == approx(
        [loop[key] for key in ("brier_joint", "ade_at_best", "brier")]
    )


def test_the_three_best_of_k_rules_agree_with_the_loop():
    case = random_case(**SIZES)
    result, worlds = jaxeval.protocol("eth_ucy").tally(**case).compute(), reference.worlds_of(case).values()
    for index, name in enumerate(("ADE", "FDE")):
        joint = [np.nanmin(scene[..., index].mean(axis=0)) for scene in worlds]
        assert result[f"min{name}_6"] == approx(
            np.nanmin(np.concatenate(list(worlds))[..., index], axis=1).mean()
        )
        assert result[f"J{name}_6"] == approx(np.mean(joint))
        assert result[f"scene{name}_6"] == approx(np.average(joint, weights=[len(scene) for scene in worlds]))


def test_headings_and_the_horizon_follow_the_best_fde_mode():
    case, start = random_case(**SIZES), np.zeros((24, 5, 2), np.float32)
    row = jaxeval.protocol("eth_ucy").tally(**case, last_position=start).report().rows["all"]
    headings, curve, left_out = [], [[] for _ in range(9)], 0
    for scene, agent, modes in reference.agents_of(case):
        best = case["pred"][scene, agent, min(modes, key=lambda mode: modes[mode][1])]
        truth = case["target"][scene, agent], case["valid"][scene, agent]
        errors = [e for e in reference.heading_errors(best, *truth, start[scene, agent]) if e is not None]
        headings += [(np.mean(errors), errors[-1])] if errors else []
        left_out += truth[1].sum() - len(errors)
        for step, distance in zip(np.flatnonzero(truth[1]), reference.distances(best, *truth), strict=True):
            curve[step].append(distance)
    assert [row.metrics["AHE"], row.metrics["FHE"]] == approx(np.mean(headings, axis=0))
    assert (row.counts["AHE"], row.counters["steps_with_no_heading"]) == (len(headings), left_out)
    assert row.error_by_step == approx([np.mean(distances) for distances in curve])


def test_mse_is_the_mean_squared_distance():
    pred = np.float32([[[[3, 4], [0, 1], [9, 9]]]])
    assert jaxeval.protocol("eth_ucy").tally(pred, 0 * pred[0], [[True, True, False]]).compute()["MSE"] == 13


@pytest.mark.parametrize("name", presets())
def test_batching_order_padding_and_filler_change_nothing(name):
    protocol = jaxeval.protocol(name)
    case = case_for(protocol)
    expected = protocol.tally(**case).scalars()

    order = np.random.default_rng(1).permutation(24)
    case = {key: array[order] for key, array in case.items()}
    modes = case["mode_valid"][:, None] if protocol.joint else case["mode_valid"]
    case["pred"][~(case["valid"][:, :, None] & modes[..., None])] = np.nan
    case["target"][~case["valid"]], case["probs"][~case["mode_valid"]] = np.inf, np.nan
    for key, array in case.items():
        if array.ndim > 2:
            padding = np.full_like(array[:, :2], False if array.dtype == bool else np.nan)
            case[key] = np.concatenate([padding, array], axis=1)
    batches = {key: array.reshape(4, 6, *array.shape[1:]) for key, array in case.items()}
    merged, stacked = jax.lax.scan(
        lambda total, batch: (total.merge(tally := protocol.tally(**batch)), tally),
        protocol.empty(modes=6, steps=9),
        batches,
    )
    assert merged.scalars() == approx(expected)
    assert stacked.scalars() == approx(expected)


@pytest.mark.parametrize("name", presets())
def test_a_non_finite_agent_is_nan_a_miss_and_counted(name):
    protocol = jaxeval.protocol(name)
    case = case_for(protocol)
    case["pred"][0, 0, 1, 2, 0] = np.inf
    measured = jax.device_get(protocol.measure(**case))
    for key, metric in measured.metrics.items():
        value = metric.value[(0,) * metric.value.ndim]
        if metric.valid.any():
            assert value == 1 if "MR" in key or "Miss" in key else np.isnan(value), key
        assert np.isfinite(metric.value[1:]).all(), key
    assert measured.counters["non_finite_agents"].sum() == 1


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", presets())
def test_every_tally_lowers_for_accelerators(name, platform):
    protocol = jaxeval.protocol(name)
    step = jax.jit(lambda case: jax.tree.leaves(protocol.tally(**case)))
    module = jax.export.export(step, platforms=[platform])(case_for(protocol, steps=30)).mlir_module()
    assert "stablehlo.sqrt" in module
    assert "dot_general" not in module


def test_slices_are_the_tallies_of_their_agents():
    protocol, case = jaxeval.protocol("av2"), random_case(**SIZES)
    labels = np.random.default_rng(2).integers(-1, 2, (24, 5))
    labels[0, 0], case["pred"][0, 0] = 0, np.nan  # which must not reach the other slice
    sliced = protocol.by(kind=["car", "bike", "bus"]).tally(**case, groups=labels).report()
    for label, name in enumerate(("car", "bike", "bus")):
        alone = protocol.tally(**case | {"valid": case["valid"] & (labels == label)[..., None]}).report()
        row = sliced.rows[f"kind/{name}"]
        assert (row.metrics, row.counts) == (approx(alone.rows["all"].metrics), alone.rows["all"].counts)
    assert sliced.signature == alone.signature
    with pytest.raises(ValueError, match=r"protocol\.by"):
        protocol.tally(**case, groups=labels)


def test_one_large_batch_sums_as_exactly_as_many_small_ones():
    pred = np.full((100_000, 5, 1, 1, 2), [1.1, 0], np.float32)
    row = jaxeval.protocol("eth_ucy").tally(pred, 0 * pred[:, :, 0]).report().rows["all"]
    assert [row.metrics["ADE"], *row.error_by_step] == pytest.approx([1.1, 1.1], rel=2e-7)


@pytest.mark.parametrize("name", ["eth_ucy", "av2_multi_agent"])
def test_a_very_large_batch_is_scored_in_blocks_to_the_same_end(name, monkeypatch):
    protocol = jaxeval.protocol(name).by(kind="ab")
    case = case_for(protocol, scenes=23) | {"groups": np.random.default_rng(0).integers(0, 2, (23, 5))}
    expected = protocol.tally(**case).scalars()
    monkeypatch.setattr(large_batches, "LARGE_BYTES", 0)
    monkeypatch.setattr(large_batches, "BLOCK_BYTES", 12_000)  # 7 blocks of 4: one overlaps, one is empty
    renamed, spec = protocol.replace(name="not yet compiled"), jax.sharding.PartitionSpec
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), "scenes")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=spec("scenes"), out_specs=spec())
    def summed(case):
        return jax.lax.psum(renamed.tally(**case), "scenes")

    assert renamed.tally(**case).scalars() == approx(expected)
    assert summed(case).scalars() == approx(expected)


def test_no_drift_or_overflow_far_beyond_a_hundred_million_agents():
    protocol, agents, merges = jaxeval.protocol("eth_ucy"), 30_011, 100_000
    pred = np.full((1, agents, 1, 1, 2), [0.1, 0], np.float32)
    one = protocol.tally(pred, 0 * pred[:, :, 0])
    total = jax.lax.fori_loop(0, merges, lambda _, total: total.merge(one), protocol.empty(modes=1, steps=1))
    assert total.scalars()["agents"] == agents * merges > 2**31
    assert total.compute()["ADE"] == pytest.approx(one.compute()["ADE"], rel=1e-9)
    summed = jax.tree.map(lambda leaf: leaf * 1024, total).merge(one)  # as a psum over 1,024 devices
    assert summed.scalars()["agents"] == agents * (1024 * merges + 1)
    assert summed.compute()["ADE"] == pytest.approx(0.1, rel=1e-6)


@pytest.mark.parametrize(
    "other", [{"miss_threshold_m": 1}, {"name": "mine"}, {"slices": {"a": "xy"}}], ids=str
)
def test_merging_different_protocols_raises(other):
    av2 = jaxeval.protocol("av2")
    with pytest.raises(ValueError, match="cannot merge"):
        av2.empty(modes=6, steps=60).merge(av2.replace(**other).empty(modes=6, steps=60))


def test_the_signature_shows_every_change():
    av2 = jaxeval.protocol("av2")
    changes = {
        "metrics": ("min_ade",),
        "top_k": (3,),
        "max_modes": 3,
        "joint": True,
        "horizons": (30,),
        "final_step": "required",
        "ade_mode": "best_fde",
        "brier_mode": "joint_minimum",
        "miss_threshold_m": 1.5,
        "miss_rule": "peak",
        "miss_inclusive": True,
        "probabilities": "weights",
        "probability_ties": "last",
        "always_rank": True,
        "collision_threshold_m": 0.5,
        "dt": 0.2,
        "unit": "px",
        "dimensions": 3,
    }
    assert {*changes, "name", "slices", "by_step", "asked_for"} == {
        field.name for field in dataclasses.fields(av2)
    }
    for name, value in changes.items():
        assert dataclasses.replace(av2, **{name: value}).signature.startswith(f"protocol:av2({name}=")
    assert av2.signature.startswith("protocol:av2|")
    assert hash(av2.replace(miss_threshold_m=2, top_k=[6, 1])) == hash(av2)


@pytest.mark.parametrize(
    "change",
    [
        {"top_k": 0},
        {"ade_mode": "best"},
        {"miss_threshold_m": -1},
        {"metrics": "worlds"},
        {"metrics": "x"},
        {"k": 1},
        {"top_k": 1.5},
    ],
    ids=str,
)
def test_senseless_rules_are_refused(change):
    with pytest.raises(jaxeval.InputError):
        jaxeval.protocol("av2", **change)


def test_samples_beyond_the_limit_serve_the_likelihood_alone():
    case = random_case(modes=45)
    pred, truth = case["pred"], (case["target"], case["valid"])
    result = (
        jaxeval.protocol("eth_ucy").with_metrics("kde_nll", "expected_error").tally(pred, *truth).compute()
    )
    assert result["minADE_20"] == approx(jaxeval.min_ade(pred[:, :, :20], *truth).mean())
    assert result["KDE-NLL"] == approx(jaxeval.kde_nll(pred, *truth).mean())
    assert result["expectedFDE"] == approx(jaxeval.expected_fde(pred, *truth).mean())


def test_mixture_likelihoods_read_the_scales():
    case = random_case()
    case["scales"] = np.abs(case["pred"]) + 1
    result = jaxeval.protocol("eth_ucy", metrics=("gaussian_nll", "laplace_nll")).tally(**case).compute()
    for family in ("gaussian", "laplace"):
        assert result[f"{family.title()}-NLL"] == approx(jaxeval.mixture_nll(**case, family=family).mean())


def test_a_saved_tally_resumes(tmp_path):
    protocol, path = jaxeval.protocol("av2"), tmp_path / "tally.npz"
    tally, empty = protocol.tally(**random_case(**SIZES)), protocol.empty(modes=6, steps=9)
    tally.save(path)
    assert empty.restore(path).merge(tally).scalars() == tally.merge(tally).scalars()
    with pytest.raises(ValueError, match="holds a tally of protocol:av2"):
        jaxeval.protocol("av1").empty(modes=6, steps=9).restore(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="not a saved tally"):
        empty.restore(path)


def test_a_report_is_valid_json_and_keeps_text_as_text():
    report = jaxeval.protocol("av2").by(kind=["<b>\x1b[31m"]).empty(modes=6, steps=60).report()
    assert (
        json.loads(report.to_json(), parse_constant=pytest.fail)["results"]["all"]["metrics"]["MR_6"] is None
    )
    report = dataclasses.replace(report, notes=["<b>\x1b[31m"])
    assert "\x1b" not in str(report)
    assert "<b>" not in report._repr_html_()
    assert "minADE_6 (m)" in str(report)
    assert str(report).endswith(report.signature)
