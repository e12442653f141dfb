import concurrent.futures
import copy
import io
import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
import torchmetrics

import jaxeval
from jaxeval.adapters.shares import Ends, Share, Shares
from jaxeval.adapters.torchmetrics import TallyMetric, collection
from tests.adapters.pytorch import walkers
from tests.adapters.pytorch.walkers import PROTOCOL, SIZES, expected, loader, numbers, packed, padded

ITEMS = list(walkers.scenes(7))
ALL_SEVEN = pytest.approx(expected(ITEMS))


def focal(count, seed=0):
    """A batch of one agent for each scene, with no axis for the agents."""
    batch = packed(list(walkers.scenes(count, seed)))
    return {name: batch[name][:count] for name in ("pred", "target", "valid")} | {
        "probs": torch.full((count, 3), 1 / 3)
    }


@pytest.mark.parametrize("collate", [packed, padded])
def test_agrees_with_a_float64_loop_and_starts_again_after_reset(collate):
    metric = TallyMetric(PROTOCOL, **SIZES)
    metric.update(**collate(list(walkers.scenes(2, seed=1))))
    metric.reset()
    for start in range(0, 7, 2):
        batch = collate(ITEMS[start : start + 2])
        own = metric(**batch, loss=1.0) if start == 2 else metric.update(**batch)
        assert own is None or float(own["minADE_3"]) == pytest.approx(expected(ITEMS[2:4])["minADE_3"])
    metric.update(**{name: array[:0] for name, array in batch.items()})
    assert numbers(metric) == ALL_SEVEN
    assert {key: float(value) for key, value in metric.compute().items()} == pytest.approx(
        PROTOCOL.tally(**collate(ITEMS)).compute()
    )


def test_an_agent_alone_is_a_scene_unless_the_protocol_reads_scenes():
    metric, batch = TallyMetric("av2", **SIZES, key="scenes"), focal(4)
    assert metric(**batch) == 4
    assert metric(**batch | {"valid": None}, mask=torch.tensor([1, 1, 0, 1])) == 3
    assert metric.compute() == 7
    with pytest.raises(jaxeval.InputError, match="scores a scene's agents together"):
        TallyMetric(PROTOCOL, **SIZES).update(**batch)


def test_mistakes_are_refused():
    with pytest.raises(jaxeval.InputError, match=r"no 'minFDE': choose from .*minFDE_6"):
        TallyMetric("av2", **SIZES, key="minFDE")
    with pytest.raises(jaxeval.InputError, match="made for 6 modes of 5 steps"):
        TallyMetric("av2", modes=6, steps=5).update(**focal(4))
    with pytest.raises(TypeError, match="valid"):
        collection("av2", **SIZES).update(torch.zeros(4, 3, 5, 2), torch.zeros(4, 5, 2), valid_mask=None)
    with pytest.raises(jaxeval.InputError, match="softmax"):
        TallyMetric("av2", **SIZES).update(**focal(4) | {"probs": torch.ones(4, 3) * 2})


def test_a_collection_scores_once_and_keeps_unlike_protocols_apart(monkeypatch):
    sliced = jaxeval.protocol("av2").by(length=["4.5 m", "long"])
    metrics, batch = (
        collection(sliced, **SIZES, prefix="val/"),
        focal(4) | {"groups": torch.tensor([0, 1, 1, 0])},
    )
    wanted, calls, tally = sliced.tally(**batch).scalars(), [], jaxeval.Protocol.tally
    monkeypatch.setattr(jaxeval.Protocol, "tally", lambda *a, **k: calls.append(1) or tally(*a, **k))
    metrics.update(**batch)
    assert len(calls) == 1
    assert metrics.compute()["val/length/4_5 m/minFDE_6"] == pytest.approx(wanted["length/4.5 m/minFDE_6"])

    # Their first batch has no miss, so their states look alike.
    rates = {
        str(m): TallyMetric(jaxeval.protocol("av2", miss_threshold_m=m), **SIZES, key="MR_6")
        for m in (20, 99)
    }
    both = torchmetrics.MetricCollection(rates)
    for offset in (0, 30):
        both.update(**focal(4) | {"pred": batch["pred"] + offset})
    assert both.compute() == {"20": 0.5, "99": 0}


def test_survives_copies_checkpoints_and_casts():
    module = torch.nn.ModuleDict({"metric": TallyMetric(PROTOCOL, **SIZES)})
    module.metric.update(**packed(ITEMS[:4]))
    assert not module.state_dict()
    module.metric.persistent(True)
    torch.save(module.state_dict(), file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    restored = torch.nn.ModuleDict({"metric": TallyMetric(PROTOCOL, **SIZES)})
    restored.load_state_dict(state)
    for twin in (
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        restored,
        module.to(torch.bfloat16),
    ):
        twin.metric.update(**packed(ITEMS[4:]))
        assert numbers(twin.metric) == ALL_SEVEN
    restored.metric.merge_state(module.metric)
    assert numbers(restored.metric) == pytest.approx(expected(ITEMS * 2))
    with pytest.raises(RuntimeError, match="Unexpected key"):
        torch.nn.ModuleDict({"metric": TallyMetric("eth_ucy", **SIZES)}).load_state_dict(state)


def test_ragged_batches_compile_a_few_times():
    metric, compiles = TallyMetric(jaxeval.protocol("av2", miss_threshold_m=3), **SIZES, key="agents"), []
    batch, counts = focal(1000), np.random.default_rng(0).integers(50, 1000, 200)

    def count(event, seconds, **_):
        compiles.extend([event] if event.endswith("backend_compile_duration") else [])

    jax.monitoring.register_event_duration_secs_listener(count)
    for agents in counts:
        metric.update(**{name: array[:agents] for name, array in batch.items()})
    assert metric.compute() == counts.sum()
    assert 0 < len(compiles) <= 6


def test_lightning_logs_each_epoch_on_its_own(tmp_path):
    model, trainer = walkers.Forecaster(), walkers.trainer(max_epochs=2, default_root_dir=tmp_path)
    trainer.fit(model, loader(ITEMS), loader(ITEMS))
    assert model.logged == [ALL_SEVEN] * 2
    assert trainer.callback_metrics["train_epoch"] == pytest.approx(expected(ITEMS)["minADE_3"])
    assert trainer.callback_metrics["train_step"] == pytest.approx(expected(ITEMS[6:])["minADE_3"])
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    for twin in (
        walkers.Forecaster.load_from_checkpoint(tmp_path / "model.ckpt"),
        pickle.loads(pickle.dumps(model)),
    ):
        walkers.trainer().validate(twin, loader(ITEMS[:3]), verbose=False)
        assert twin.logged[-1] == pytest.approx(expected(ITEMS[:3]))


def test_two_processes_count_each_scene_once(run_python, tmp_path):
    def run(rank):
        variables = {
            "LOCAL_RANK": str(rank),
            "GLOO_SOCKET_IFNAME": "lo",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": "0",
        }
        return run_python(Path(__file__).with_name("on_two_ranks.py"), tmp_path, rank, **variables)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        for done in pool.map(run, range(2)):
            assert done.returncode == 0, done.stderr
    results, other = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert results == other
    assert results.pop("even") == pytest.approx(expected(ITEMS[:6]))
    assert results.pop("lightning") == [ALL_SEVEN] * 2
    alike = results.pop("alike")
    assert (alike["scenes"], alike["warned"]) == (8, True)
    assert results.pop("alike, indexed") == pytest.approx(
        expected([ITEMS[0] | {"pred": ITEMS[0]["pred"] + n} for n in range(7)])
    )
    assert results == dict.fromkeys(results, ALL_SEVEN)


@pytest.mark.parametrize("ranks", [3, 4, 7])
def test_a_samplers_repeats_are_dropped_for_any_number_of_processes(ranks):
    shares = Shares(PROTOCOL, **SIZES)
    nothing, scene = shares.empty().latest, PROTOCOL.tally(**packed(ITEMS[:1]))
    for size in range(ranks, 3 * ranks):
        parts = []
        for rank in range(ranks):
            order = torch.utils.data.DistributedSampler(range(1, size + 1), ranks, rank)
            parts.append(shares.merge([Share(Ends(rank, n + 1, n + 1), nothing, scene) for n in order]))
        assert shares.merge(parts).total().scalars()["scenes"] == size


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_prepared_data_feeds_workers_after_jax_has_started(start):
    data = jaxeval.prepare("simulated", frames=80)
    wanted = jaxeval.evaluate("constant_velocity", data).rows["all"].metrics
    metric = TallyMetric("eth_ucy", modes=1, steps=12)
    batches = torch.utils.data.DataLoader(
        data, batch_size=16, num_workers=1, multiprocessing_context=start, timeout=300
    )
    for _ in range(2 if start == "fork" else 1):
        metric.reset()
        for batch in batches:
            pred = jaxeval.baselines.constant_velocity(jax.tree.map(np.asarray, batch["observed"]), 12)
            metric.update(torch.tensor(np.asarray(pred))[:, :, None], **batch)
        assert {key: float(value) for key, value in metric.compute().items()} == pytest.approx(wanted)
    assert (
        jaxeval.evaluate("constant_velocity", data).rows["all"].metrics == wanted
    )  # the folder is still there
