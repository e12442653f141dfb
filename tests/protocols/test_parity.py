"""The protocols against the av2 package and the nuScenes devkit, on random inputs at map coordinates."""

import json

import numpy as np
import pytest

import jaxeval
from tests.av2.samples import assert_close


def random_scenes(seed, scenes, agents, modes, steps):
    random = np.random.default_rng(seed)
    start = random.uniform(-7000, 7000, (scenes, 1, 1, 2)) + random.normal(0, 3, (scenes, agents, 1, 2))
    target = start + random.normal(0, 0.3, (scenes, agents, steps, 2)).cumsum(axis=2)
    pred = target[:, :, None] + random.normal(0, 2.5 / steps**0.5, (scenes, agents, modes, steps, 2)).cumsum(
        3
    )
    return pred, target, random.dirichlet(np.ones(modes), (scenes, agents))


@pytest.fixture
def av2_peer():
    pytest.importorskip("av2")
    from benchmarks.argoverse import peer

    return peer


@pytest.mark.parametrize("scenes", [3, 800])
def test_av2_single_agent(av2_peer, scenes):
    pred, target, probs = random_scenes(scenes, scenes, 1, 6, 60)
    wanted = av2_peer.means(list(map(av2_peer.single_agent, pred[:, 0], target[:, 0], probs[:, 0])))
    found = jaxeval.protocol("av2").tally(pred, target, probs=probs).compute()
    assert found.keys() == wanted.keys()
    assert_close(found, wanted)


def test_av2_multi_agent(av2_peer):
    pred, target, probs = random_scenes(0, 150, 7, 6, 60)
    counts = np.arange(150) % 7 + 1
    wanted = av2_peer.means(
        [av2_peer.multi_agent(pred[s, :n], target[s, :n], probs[s, 0]) for s, n in enumerate(counts)]
    )
    valid = np.broadcast_to((np.arange(7) < counts[:, None])[..., None], target.shape[:-1])
    found = jaxeval.protocol("av2_multi_agent").tally(pred, target, valid, probs=probs[:, 0]).compute()
    assert 0.1 < wanted["actorCR_6"] < 0.9
    assert_close(found, wanted)


@pytest.mark.parametrize("modes", [25, 3])
def test_nuscenes_devkit_reads_our_file_and_agrees(tmp_path, modes):
    devkit = pytest.importorskip("nuscenes.eval.prediction.metrics")
    pred, target, probs = random_scenes(modes, 100, 1, modes, 12)
    probs = np.log(probs)  # only their order counts
    path = tmp_path / "submission.json"
    jaxeval.nuscenes.write_submission(
        path, sample=np.arange(100), instance=["car"] * 100, positions=pred[:, 0], probs=probs[:, 0]
    )
    entries = [devkit.Prediction.deserialize(entry) for entry in json.loads(path.read_text())]
    found = jaxeval.protocol("nuscenes").tally(pred, target, probs=probs).compute()
    depths = [1, 5, 10]
    for name, kind in {
        "minADE": devkit.MinADEK,
        "minFDE": devkit.MinFDEK,
        "MissRate": devkit.MissRateTopK,
    }.items():
        wanted = np.concatenate(list(map(kind(depths, []), target[:, 0], entries))).mean(axis=0)
        assert_close(found, {f"{name}_{k}": value for k, value in zip(depths, wanted, strict=True)})


def test_qcnets_heading_errors_match_a_plain_loop():
    pred, target, probs = random_scenes(1, 40, 1, 6, 9)
    random = np.random.default_rng(2)
    headings, recorded = random.uniform(-7, 7, pred.shape[:-1]), random.uniform(-3, 3, target.shape[:-1])
    valid = (random.random(recorded.shape) > 0.3) | (np.arange(9) == 2)
    errors = []
    for scene, steps in enumerate(np.flatnonzero(mask) for mask in valid[:, 0]):
        best = np.linalg.norm(pred[scene, 0, :, steps[-1]] - target[scene, 0, steps[-1]], axis=-1).argmin()
        turn = headings[scene, 0, best, steps] - recorded[scene, 0, steps]
        errors.append(np.abs(np.angle(np.exp(1j * turn), deg=True)))
    given = {"headings": headings, "target_headings": recorded, "last_position": target[:, :, 0]}
    found = jaxeval.protocol("av2").with_metrics("heading").tally(pred, target, valid, probs=probs, **given)
    wanted = np.mean([(error.mean(), error[-1]) for error in errors], axis=0)
    np.testing.assert_allclose([found.compute()[key] for key in ("AHE", "FHE")], wanted, rtol=1e-6)
