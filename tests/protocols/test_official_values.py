"""The protocols against what the official evaluators, QCNet, DeMo and UniTraj gave on real tracks."""

import json

import numpy as np
import pytest

import jaxeval
from jaxeval.data import unitraj
from tests.av2.samples import PROBS, SINGLE, WORLDS, assert_close, fan

QCNET = jaxeval.protocol("av2", ade_mode="best_fde").with_metrics("brier")
DEMO = jaxeval.protocol("av2", brier_mode="joint_minimum")
QCNET_KEYS = {"minADE": "minADE_{k}", "minFDE": "minFDE_{k}", "MR": "MR_{k}", "Brier": "Brier_{k}"}
DEMO_KEYS = {"minADE6": "minADE_6", "minFDE6": "minFDE_6", "MR": "MR_6", "b_minFDE6": "brier-minFDE_6"}
UNITRAJ_KEYS = {
    "minADE6": "minADE_6",
    "minFDE6": "minFDE_6",
    "miss_rate": "MR_6",
    "brier_fde": "brier-minFDE_6",
}


def qcnet_keys(k):
    return {theirs: ours.format(k=k) for theirs, ours in QCNET_KEYS.items()}


def one_by_one(tracks):
    """Each track as a scene of its own, with NaN at the steps that it lacks."""
    position = np.array([track.position for track in tracks])[:, None]
    target = position[:, :, 50:]
    arrays = {"pred": fan(position[:, :, :50]), "target": target, "valid": ~np.isnan(target[..., 0])}
    return arrays | {"probs": np.tile(PROBS, (len(tracks), 1, 1))}


def by_name(measured):
    return {key: np.asarray(metric.value).reshape(-1) for key, metric in measured.metrics.items()}


@pytest.fixture(scope="module")
def focal(real_tracks, expected):
    return one_by_one([real_tracks[name, s["focal_track_id"]] for name, s in expected["av2"].items()])


@pytest.fixture(scope="module")
def scored(real_tracks, expected):
    return one_by_one(
        [real_tracks[name, track] for name, s in expected["av2"].items() for track in s["agents"]]
    )


@pytest.fixture(scope="module")
def worlds(real_tracks, expected):
    position = np.full((7, 11, 110, 2), np.nan)
    for scene, (name, scenario) in zip(position, expected["av2"].items(), strict=True):
        tracks = [real_tracks[name, track].position for track in scenario["scored_track_ids"]]
        scene[: len(tracks)] = tracks
    target = position[:, :, 50:]
    arrays = {"pred": fan(position[:, :, :50]), "target": target, "valid": ~np.isnan(target[..., 0])}
    return arrays | {"probs": np.tile(PROBS, (7, 1))}


@pytest.fixture(scope="module")
def partial(real_tracks, expected):
    return [real_tracks[tuple(key.split("/"))] for key in expected["partial_gt"]["agents"]]


def test_av2_single_agent(focal, expected):
    wanted, protocol = expected["av2_summary"]["single"], jaxeval.protocol("av2")
    assert_close(protocol.tally(**focal).compute(), wanted, SINGLE)
    assert_close(DEMO.tally(**focal).compute(), wanted, {"brier_minFDE6_min_of_sum": "brier-minFDE_6"})
    scenes = [scenario["single_reduced"] for scenario in expected["av2"].values()]
    assert_close(
        by_name(protocol.measure(**focal)), {key: [s[key] for s in scenes] for key in SINGLE}, SINGLE
    )


def test_av2_multi_agent(worlds, expected):
    wanted, protocol = expected["av2_summary"]["multi"], jaxeval.protocol("av2_multi_agent")
    means = protocol.tally(**worlds).compute()
    assert_close(means, wanted, WORLDS)
    assert means["actorMR_6"] == pytest.approx(11 / 31)
    demo = {"AvgMinADE": "avgMinADE_6", "AvgMinFDE": "avgMinFDE_6", "ActorMR": "actorMR_6"}
    assert_close(means, expected["demo_multi"], demo)
    derived = protocol.replace(brier_mode="joint_minimum", ade_mode="best_fde").tally(**worlds).compute()
    changed = {"avgBrierMinFDE6_min_of_sum": "avgBrierMinFDE_6", "avgMinADE6_at_best_fde": "avgMinADE_6"}
    assert_close(derived, wanted, changed)

    found, scenes = (
        by_name(protocol.measure(**worlds)),
        [s["multi_reduced"] for s in expected["av2"].values()],
    )
    per_scene = {theirs: ours for theirs, ours in WORLDS.items() if theirs in scenes[0]}
    assert_close(found, {key: [scene[key] for scene in scenes] for key in per_scene}, per_scene)
    for key, count in (("actorMR_6", "n_missed"), ("actorCR_6", "n_collided")):
        flags = np.where(worlds["valid"][..., 0], found[key].reshape(7, 11), 0)
        assert flags.sum(axis=1).tolist() == [scene[count] for scene in scenes]


def test_av2_errors_of_each_mode(scored, expected):
    agents = [agent for scenario in expected["av2"].values() for agent in scenario["agents"].values()]
    for mode in range(6):
        alone = by_name(jaxeval.protocol("av2").measure(scored["pred"][:, :, mode, None], scored["target"]))
        keys = {"ade": "minADE_6", "fde": "minFDE_6", "missed": "MR_6"}
        assert_close(alone, {key: [float(agent[key][mode]) for agent in agents] for key in keys}, keys)


@pytest.mark.parametrize("agents", ["focal", "scored"])
def test_the_conventions_of_demo_qcnet_and_unitraj(agents, expected, request):
    arrays, wanted = request.getfixturevalue(agents), expected[f"peers_on_{agents}"]
    assert_close(DEMO.tally(**arrays).compute(), wanted["demo"], DEMO_KEYS)
    assert_close(QCNET.tally(**arrays).compute(), wanted["qcnet"], qcnet_keys(6))
    assert_close(jaxeval.protocol("unitraj").tally(**arrays).compute(), wanted["unitraj"], UNITRAJ_KEYS)
    assert "brier_mode=joint_minimum" in DEMO.signature


def test_qcnet_on_partly_valid_tracks(partial, expected):
    arrays, wanted = one_by_one(partial), expected["partial_gt"]
    means = QCNET.replace(top_k=(6, 3, 1)).tally(**arrays).compute()
    for k in (6, 3, 1):
        assert_close(means, wanted[f"qcnet_K{k}"], qcnet_keys(k))
    complete = QCNET.replace(final_step="required").tally(**arrays).compute()
    assert_close(complete, wanted["qcnet_K6_final_step_required"], qcnet_keys(6))


@pytest.mark.parametrize("peer", ["qcnet", "unitraj"])
def test_each_partly_valid_track(partial, expected, peer):
    protocol, keys = (QCNET, qcnet_keys(6)) if peer == "qcnet" else (jaxeval.protocol(peer), UNITRAJ_KEYS)
    wanted = {key: [agent[peer][key] for agent in expected["partial_gt"]["agents"].values()] for key in keys}
    assert_close(by_name(protocol.measure(**one_by_one(partial))), wanted, keys)


def test_unitraj_slices_from_whole_tracks(partial, expected):
    state = np.array([track.state for track in partial])
    tracks = unitraj.Tracks(
        recording=np.arange(239).astype(str),
        agent_count=np.ones(239, int),
        agent_id=np.arange(239),
        agent_type=np.zeros(239, int),
        to_predict=np.ones(239, bool),
        position=state[..., :2],
        velocity=state[..., 2:4],
        heading=state[..., 4],
        valid=~np.isnan(state[..., 4]),
    )
    groups = {name: labels[:, None] for name, labels in unitraj.cut(tracks, start_frame=29).extras.items()}
    protocol = jaxeval.protocol("unitraj").by(**unitraj.SLICES)
    rows = protocol.tally(**one_by_one(partial), groups=groups).report().rows
    for key, wanted in expected["partial_gt"]["unitraj"].items():
        metric = next(name for name in UNITRAJ_KEYS if key.endswith(name))
        name = key.removesuffix(metric).rstrip("_").replace("traj_type", "trajectory_type")
        row = rows[name or "all"]
        assert row.agents == wanted["count"]
        assert row.metrics[UNITRAJ_KEYS[metric]] == pytest.approx(wanted["value"], abs=1e-5, rel=0)


def test_av1(real_data):
    case = {name: array[:, None] for name, array in np.load(real_data / "av1" / "case.npz").items()}
    means = jaxeval.protocol("av1").tally(**case).compute()
    for k, wanted in json.loads((real_data / "av1" / "expected.json").read_text()).items():
        assert_close(means, wanted, {name: f"{name}_{k[1:]}" for name in wanted})
