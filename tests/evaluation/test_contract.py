"""What is scored is what the predictor, as it is now, returns for that scene."""

import functools
import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxeval
from jaxeval import baselines
from jaxeval.evaluation.feed import planned_batches
from jaxeval.evaluation.run import Run
from tests.compiled import programs_of_evaluate

GAIN = 1.0


@pytest.fixture(scope="module")
def walkers():
    """Two agents walk 0.5 m a step, so a forecast at `gain` times their speed has FDE 6 |gain - 1|."""
    frame, agent = np.divmod(np.arange(2 * 30), 2)
    return jaxeval.prepare("tracks", {"frame": frame, "id": agent, "x": 0.5 * frame, "y": agent}, dt=0.4)


@pytest.fixture(scope="module")
def crowd():
    return jaxeval.prepare("simulated")


def moved(observed, gain):
    seconds = 0.4 * np.arange(1, 13, dtype=np.float32)[:, None]
    return observed.position[:, :, -1:] + gain * observed.velocity[:, :, -1:] * seconds


def fde(model, data):
    return jaxeval.evaluate(model, data).rows["all"].metrics["FDE"]


def test_a_reused_buffer_and_a_changed_input_do_no_harm(crowd):
    buffers = {}

    def predictor(observed, steps, key):
        out = buffers.setdefault(observed.valid.shape, np.empty((*observed.valid.shape[:2], steps, 2), "f4"))
        out[:] = moved(observed, 1)
        observed.position[:] = 99
        return out

    report = jaxeval.evaluate(predictor, crowd)
    expected = jaxeval.evaluate("constant_velocity", crowd)
    assert report.rows["all"].metrics["ADE"] == pytest.approx(0.772, abs=5e-4)
    assert report.rows["all"].metrics == pytest.approx(expected.rows["all"].metrics, rel=1e-4)
    way = report.to_dict()["predictor"]
    assert "on the host" in way
    assert "TracerArrayConversionError at test_contract.py" in way
    assert f"predictor: {way}." in report.notes
    assert expected.extras["predictor"] == "compiled by JAX"


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_torch_tensors_of_any_type_from_one_buffer(walkers, dtype):
    torch = pytest.importorskip("torch")
    buffer, calls = {}, itertools.count()

    def predictor(observed, steps, key):
        values = torch.tensor(np.asarray(moved(observed, 1))) + 4 * (next(calls) % 2)
        out = buffer.setdefault(0, values.to(getattr(torch, dtype)).requires_grad_())
        out.data.copy_(values)
        return jaxeval.Forecast(out, probs=torch.ones(1, 1, requires_grad=True))

    errors = jaxeval.evaluate(predictor, walkers, per_agent=True).per_agent["FDE"]
    np.testing.assert_allclose(np.unique(errors.round(2)), [0, 32**0.5], atol=0.01)


class Gain:
    def __init__(self):
        self.value, self.array = 1.0, np.ones(2, np.float32)

    def set(self, value):
        global GAIN
        GAIN = self.value = self.array[:] = value

    def predict(self, observed, steps, key):
        return moved(observed, self.value)


def reads_a_global(params, observed, steps, key):
    return moved(observed, params * GAIN)


def calling(function):
    return lambda observed, steps, key: function(observed)


def with_custom_derivative(gain):
    function = jax.custom_jvp(lambda x: x * gain.array)
    function.defjvp(lambda primals, tangents: (function(*primals), tangents[0]))
    return calling(lambda observed: moved(observed, function(jnp.ones(2))))


def in_a_scan(gain):
    def body(carry, _):
        return carry * gain.value, None

    return calling(lambda observed: moved(observed, jax.lax.scan(body, 1.0, length=1)[0]))


def in_a_callback(gain):
    def read():
        return gain.array

    return calling(lambda observed: moved(observed, jax.pure_callback(read, jnp.ones(2))))


CHANGING = {
    "bound method": lambda gain: Partial(gain.predict),
    "global": lambda gain: Partial(reads_a_global, np.ones(2, np.float32)),
    "array changed in place": lambda gain: calling(lambda observed: moved(observed, gain.array)),
    "own jit": lambda gain: jax.jit(gain.predict, static_argnums=1),
    "array inside a jit": lambda gain: calling(jax.jit(lambda observed: moved(observed, gain.array))),
    "custom derivative": with_custom_derivative,
    "scan": in_a_scan,
    "callback": in_a_callback,
}


@pytest.mark.parametrize("kind", CHANGING)
def test_a_change_is_scored(walkers, kind):
    gain = Gain()
    predictor = CHANGING[kind](gain)
    for value in (1.0, 3.0, 1.0):
        gain.set(value)
        report = jaxeval.evaluate(predictor, walkers)
        assert report.rows["all"].metrics["FDE"] == pytest.approx(6 * (value - 1), abs=1e-4)
        assert ("host" in report.extras["predictor"]) == (kind == "callback")


def test_numbers_that_print_alike_are_told_apart(walkers):
    def scaled(gain):
        return calling(lambda observed: moved(observed, 1 + 2.0**23 * (jnp.float32(gain) - 1)))

    assert [fde(scaled(gain), walkers) for gain in (1, 1 + 2.0**-23)] == pytest.approx([0, 6], abs=1e-4)


def test_a_second_run_and_new_weights_compile_nothing(walkers):
    def closure(gain):
        return calling(lambda observed: jax.nn.relu(baselines.linear(observed, 12)) + moved(observed, gain))

    first = fde(closure(jnp.ones(2)), walkers)
    compiled = programs_of_evaluate()
    assert fde(closure(jnp.ones(2)), walkers) == first
    assert fde(closure(9 * jnp.ones(2)), walkers) > first + 40
    assert programs_of_evaluate() == compiled


class OwnKey:
    def __init__(self):
        self.key = jax.random.key(0)

    def __call__(self, observed, steps, key):
        self.key, key = jax.random.split(self.key)
        return moved(observed, 2 + jax.random.uniform(key))


def counting(state, observed, steps, key):
    state["calls"] += 1
    return moved(observed, state["calls"])


def drawing(draw):
    return calling(lambda observed: moved(observed, 2 + draw()))


def from_torch():
    torch = pytest.importorskip("torch")
    return drawing(lambda: torch.rand(1).item())


SAMPLERS = {
    "generator": lambda: drawing(np.random.default_rng(0).random),
    "unseeded": lambda: drawing(lambda: np.random.default_rng().random(2)),
    "one buffer": lambda: drawing(functools.partial(np.random.default_rng(0).random, out=np.empty(2))),
    "random": lambda: drawing(random.random),
    "torch": from_torch,
    "counter": lambda: drawing(itertools.count().__next__),
    "counter in a pytree": lambda: Partial(counting, {"calls": 0}),
    "own key": OwnKey,
    "own jit": lambda: jax.jit(drawing(np.random.default_rng(0).random), static_argnums=1),
}


@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_sampler_draws_for_each_scene(walkers, kind):
    report = jaxeval.evaluate(SAMPLERS[kind](), walkers, per_agent=True)
    assert len(np.unique(report.per_agent["FDE"].round(5))) >= len(walkers) == 11
    assert "on the host" in report.extras["predictor"]


def test_a_rare_draw_is_seen_although_two_traces_agree(walkers):
    generator = np.random.default_rng(0)
    rare = calling(lambda observed: moved(observed, 2.0 if generator.random() < 1e-9 else 1.0))
    assert "draws random numbers" in Run(rare, walkers).way


def test_a_callback_is_run_for_each_scene(walkers):
    generator = np.random.default_rng(0)
    noise = drawing(lambda: jax.pure_callback(lambda: generator.random(2, np.float32), jnp.ones(2)))
    assert len(np.unique(jaxeval.evaluate(noise, walkers, per_agent=True).per_agent["FDE"].round(5))) == 11


def test_honest_predictors_stay_compiled(walkers):
    calls = []

    def predictor(observed, steps, key):
        calls.append(observed.valid.shape)
        random.seed(0)
        fixed = np.random.default_rng(0).random(2) + random.random()
        noise = jax.random.normal(key, (2,)) + jax.random.normal(jax.random.key(1), (2,))
        return jax.checkpoint(lambda x: moved(observed, x).at[0].add(1))(jnp.sort(fixed + noise))

    assert Run(predictor, walkers).way == "compiled by JAX"


def test_a_draw_in_small_scenes_alone_is_seen(crowd):
    generator, widest = np.random.default_rng(0), max(crowd.widths)

    def predictor(observed, steps, key):
        heavy = jnp.ones((256, 256)) @ jnp.ones((256, 256))  # so that each width is traced
        return moved(observed, heavy[0, 0] * (generator.random() if observed.valid.shape[1] < widest else 1))

    source = Run(predictor, crowd).parts[0].source
    assert not source.method(next(crowd.batches(2))).compiled


@pytest.mark.parametrize("size", [100_000, 999, 511])
def test_a_large_batch_size_takes_no_more_memory_than_the_default(crowd, size):
    (part,) = Run("sampled_constant_velocity", crowd).parts
    default, asked = (
        max(batch.scored.size for batch in planned_batches(part.data, part.source, size=size))
        for size in (None, size)
    )
    assert asked <= default


@pytest.mark.may_skip
def test_a_fault_under_torchs_wrappers_is_placed_in_the_users_file(walkers):
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        @torch.no_grad()
        def forward(self, observed, steps, key):
            return torch.nn.Linear(5, 3)(torch.as_tensor(observed.position))

    with pytest.raises(jaxeval.InputError, match=r"at .*test_contract.py:\d+: RuntimeError"):
        jaxeval.evaluate(Model(), walkers)
