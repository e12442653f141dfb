"""The training loop and its command, on simulated driving data."""

import itertools
import json

import numpy as np
import pytest

pytest.importorskip("equinox")
pytest.importorskip("optax")
pytest.importorskip("pyarrow")

import equinox as eqx
import jax
from absl import flags

import jaxeval
from benchmarks import train
from benchmarks.models import saved
from benchmarks.models.layers import Dropout, Linear
from benchmarks.models.reference import ReferenceModel, Settings
from benchmarks.traffic.files import write_split
from benchmarks.training import driving
from benchmarks.training.checkpoint import Checkpoint
from benchmarks.training.fit import fit
from benchmarks.training.flags import define
from benchmarks.training.schedule import Schedule


class Straight(ReferenceModel):
    """A linear map from the last velocity to the path, which compiles at once."""

    settings: Settings = eqx.field(static=True)
    layer: Linear

    def __call__(self, observed, steps, key=None):
        raise NotImplementedError

    def forecast(self, observed, chosen, key=None):
        velocity = Dropout(0.3, key)(observed.velocity[np.arange(len(chosen)), chosen[:, 0], -1])
        return jaxeval.Forecast(self.layer(velocity).reshape(-1, 1, 60, 2))

    def loss(self, examples, key=None):
        positions = self.forecast(examples.observed, examples.chosen, key).positions
        return jaxeval.losses.winner_takes_all(positions, examples.target, examples.valid)


def fitted(root, checkpoint=None, stop_after=None):
    """30 steps, of which four make an epoch."""
    data = jaxeval.prepare("av2", f"{root}/train", protocol="av2_multi_agent")
    feed = driving.feed(data, data, 3, seed=5, multi_agent=False)
    stopping = feed._replace(batches=lambda start: itertools.islice(feed.batches(start), stop_after))
    model = Straight(Settings(), Linear(2, 120, np.random.default_rng(0)))
    return fit(model, stopping, Schedule(30, 3, 0.3, recipe="published"), 5, checkpoint)


def command(*arguments):
    define(values := flags.FlagValues())
    values(["train", *arguments])
    train.main(values)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    for split, maps, scenarios in [("train", 2, 5), ("val", 1, 1), ("test", 1, 1)]:
        write_split(folder / split, split, maps, scenarios, seed=0)
    return folder


@pytest.fixture(scope="module")
def unbroken(root):
    return fitted(root)


def test_a_resumed_run_ends_as_an_unbroken_one(root, unbroken, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("benchmarks.training.fit._CHECKPOINT_SECONDS", 0)
    checkpoint = Checkpoint(tmp_path / "run.npz", {"seed": 5})
    with pytest.raises(StopIteration):
        fitted(root, checkpoint, stop_after=15)
    for step in (14, 30):
        resumed = fitted(root, checkpoint)
        assert f"resuming after step {step}" in capsys.readouterr().err
        jax.tree.map(np.testing.assert_array_equal, resumed.model, unbroken.model)
        assert [check._replace(seconds=0) for check in resumed.checks] == [
            check._replace(seconds=0) for check in unbroken.checks
        ]
    assert unbroken.checks[-1].val_fde < 0.7 * unbroken.checks[0].val_fde

    with pytest.raises(jaxeval.InputError, match="seed=5, and this one has 6"):
        fitted(root, Checkpoint(checkpoint.path, {"seed": 6}))
    checkpoint.path.write_text("notes")
    with pytest.raises(jaxeval.InputError, match="not a checkpoint"):
        fitted(root, checkpoint)
    assert checkpoint.path.read_text() == "notes"


def test_three_devices_learn_what_one_does(root, unbroken, tmp_path, run_python):
    code = f"""
import jax, numpy, runpy
assert jax.device_count() == 3
numpy.save("weight.npy", runpy.run_path({__file__!r})["fitted"]({str(root)!r}).model.layer.weight)
"""
    done = run_python("-c", code, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu")
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.load(tmp_path / "weight.npy"), unbroken.model.layer.weight, atol=1e-4)


def test_an_epoch_has_each_scene_once_with_a_scored_agent_and_its_own_future(root):
    data = jaxeval.prepare("av2", root / "train", protocol="av2_multi_agent")
    batches = list(itertools.islice(driving.feed(data, data, 3, 0, multi_agent=False).batches(0), 8))
    names = [name for examples in batches for name in examples.observed.scene.recording if name]
    assert len(set(names[:10])) == len(set(names[10:])) == 10 and names[:10] != names[10:]
    for observed, chosen, target, valid, *_ in batches:
        present = observed.position[np.arange(3), chosen[:, 0], -1]
        assert (valid.all(axis=1) == (observed.scene.recording != "")).all()
        assert np.linalg.norm(target[:, 0] - present, axis=-1).max() < 1.5
    assert any((examples.chosen > 0).any() for examples in batches)


def test_the_published_recipe():
    schedule = Schedule(600, 1, 3e-3, recipe="published")
    rates = [schedule.rate(schedule.progress(step, 0)) for step in (0, 9, 10, 99, 100, 350)]
    assert rates == pytest.approx([3e-4, 3e-4, 6e-4, 3e-3, 3e-3, 1.505e-3])
    decay = schedule.decay(Straight(Settings(), Linear(2, 3, np.random.default_rng(0))))
    assert decay.tolist() == pytest.approx([0.01] * 6 + [0] * 3)


def test_the_command_trains_worlds_scores_them_and_checks_a_submission(root, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    depths = [f"--{name}=1" for name in ("depth", "history_depth", "scene_depth", "state_depth")]
    size = ["--size=paper", "--width=8", "--state_queries=1", "--dropout=0", *depths]
    outputs = ["--save=model.npz", "--json=report.json", "--submission=worlds.parquet"]
    command("--dataset=av2", f"--data={root}", "--multi_agent", "--epochs=5", "--agents=5", *size, *outputs)
    printed = capsys.readouterr().out
    assert "avgMinFDE_6" in printed and "are simulated" in printed and "complete and valid" in printed
    checks = json.loads((tmp_path / "report.json").read_text())["training"]["checks"]
    assert checks[-1]["step"] == 10 and checks[-1]["val_ade"] < checks[0]["val_ade"]
    jaxeval.av2.check_submission("worlds.parquet", root / "test", multi_agent=True)

    # Biases do not decay, so only a gradient can have moved one from 0.
    model = saved.load("model.npz")
    heads = (model.state_head.rest, model.mode_head, model.mode_scale, model.final_scale, model.others_head)
    assert all(
        np.any(layer.bias) for layer in [model.encoder.lanes.first.hidden, *(h.layers[0] for h in heads)]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--dataset=av2", "needs --data"),
        ("--dataset=waymo --data={root}", "training does not exist"),
        ("--dataset=av2 --data={root} --val_split=test", "names a test split"),
        ("--dataset=av2 --data={root} --submission={root}/out.csv", "must end in .parquet"),
        ("--dataset=av2 --data={root} --state_queries=7", "must divide 60"),
        ("--dataset=av2 --data={root} --metrics=speed", "speed"),
        ("--dataset=av2 --data={root} --model=ia_tcnn", "needs --model=demo"),
        ("--dataset=waymo --data={root} --metrics=off_road", "drivable polygons"),
        ("--save={root}/a.npz --checkpoint={root}/a.npz", "a name of its own"),
        ("--nolanes", "needs --dataset=av2"),
    ],
)
def test_mistakes_are_named_before_any_training(root, arguments, message):
    with pytest.raises(jaxeval.InputError, match=message):
        command("--size=small", *arguments.format(root=root).split())
