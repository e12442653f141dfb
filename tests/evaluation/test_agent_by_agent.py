"""A predictor runs on packed agents only where its trace proves that this changes nothing."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from jaxeval.evaluation import loop
from jaxeval.evaluation.independence import Own, fields_read
from jaxeval.evaluation.run import Run

N = 6  # agents, and the size of every other axis too, so that a wrong axis fits
WEIGHTS = np.random.default_rng(0).normal(size=(N, N)).astype(np.float32)


def running_sum(x, axis, start=jnp.zeros_like):
    items = jnp.moveaxis(x, axis, 0)
    _, sums = jax.lax.scan(lambda total, item: (total + item, total), start(items[0]), items)
    return jnp.moveaxis(sums, 0, axis)


def swapped_carry(x, axis):
    """Each carried value alone stays an agent's own, but only after a first pass are they seen to differ."""
    start = jnp.zeros((N, N, N)), jnp.zeros((N, N, N))
    return jax.lax.scan(lambda c, _: ((x, c[0].swapaxes(0, axis) + c[1]), None), start, length=3)[0][1]


def as_axis(values, axis):
    return jnp.expand_dims(values, [other for other in range(3) if other != axis])


ALONG_AN_AXIS = {
    "mean": lambda x, axis: x - x.mean(axis, keepdims=True),
    "argmax": lambda x, axis: x + x.argmax(axis, keepdims=True),
    "softmax": lambda x, axis: jax.nn.softmax(x, axis),
    "cumsum": jnp.cumsum,
    "flip": jnp.flip,
    "sort": jnp.sort,
    "roll": lambda x, axis: jnp.roll(x, 1, axis),
    "first": lambda x, axis: x + jax.lax.index_in_dim(x, 0, axis),
    "dynamic": lambda x, axis: x + jax.lax.dynamic_slice_in_dim(x, jnp.int32(1), 1, axis),
    "shift": lambda x, axis: jax.lax.pad(x, 0.0, [(1, -1, 0) if a == axis else (0, 0, 0) for a in range(3)]),
    "iota": lambda x, axis: x + as_axis(jnp.arange(N), axis),
    "embedding": lambda x, axis: x * as_axis(WEIGHTS[0], axis),
    "matrix": lambda x, axis: jnp.moveaxis(jnp.tensordot(WEIGHTS, x, (1, axis)), 0, axis),
    "take": lambda x, axis: jnp.take(x, np.array([1, 0, 3, 2, 5, 4]), axis),
    "take_along": lambda x, axis: jnp.take_along_axis(x, (x > 0).astype(int), axis),
    "unstack": lambda x, axis: jnp.stack(jnp.unstack(x, axis=axis)[::-1], axis),
    "scan": running_sum,
    "scan from constants": lambda x, axis: running_sum(x, axis, lambda item: jnp.ones(item.shape)),
}
MIXING = {
    "transpose": lambda x: x.swapaxes(0, 1),
    "pairs": lambda x: (x[:, None] * x[None]).sum(1),
    "attention": lambda x: jnp.einsum("atc,btc,btd->atd", x, x, x),
    "reshape": lambda x: x.reshape(3, 2, N, N).swapaxes(0, 1).reshape(x.shape),
    "carried": lambda x: swapped_carry(x, 1),
    "scan from slots": lambda x: running_sum(x, 1, lambda item: jnp.asarray(WEIGHTS)),
    "checkpoint": jax.checkpoint(lambda x: jax.nn.relu(x[::-1])),
}
APART = {
    "batched product": lambda x: jnp.einsum("atc,acd->atd", x, x),
    "flat": lambda x: (x.reshape(N, -1) @ jnp.ones((N * N, N * N))).reshape(x.shape),
    "lookup": lambda x: jnp.asarray(WEIGHTS)[(x[..., 0] > 0).astype(int)],
    "convolution": lambda x: jax.lax.conv(x, jnp.tile(WEIGHTS[..., None], 3), (1,), "SAME"),
    "transposed twice": lambda x: jax.nn.gelu(x.swapaxes(0, 2)).swapaxes(0, 2),
    "carried": lambda x: swapped_carry(x, 0),
    "constant": lambda x: jnp.full(x.shape, 0.5),
}


def is_proved(function):
    jaxpr = jax.make_jaxpr(function)(np.zeros((N, N, N), np.float32)).jaxpr
    return fields_read(jaxpr, [Own(0, frozenset("x"))], 0) is not None


@pytest.mark.parametrize("name", ALONG_AN_AXIS)
def test_an_operation_may_work_along_any_axis_but_the_agents(name):
    proved = [is_proved(lambda x, axis=axis: ALONG_AN_AXIS[name](x, axis)) for axis in range(3)]
    assert proved == [False, True, True]


def test_other_operations_are_told_apart():
    assert [name for name, function in MIXING.items() if is_proved(function)] == []
    assert [name for name, function in APART.items() if not is_proved(function)] == []


@pytest.mark.parametrize("seed", range(6))
def test_what_is_proved_of_a_random_program_is_true(seed):
    random = np.random.default_rng(seed)

    def draw():
        chain = [
            (
                list(ALONG_AN_AXIS.values())[random.integers(len(ALONG_AN_AXIS))],
                int(random.integers(3)),
                order,
            )
            for order in (random.permutation(3), random.permutation(3), random.permutation(3))
        ]

        def program(x):
            for operation, axis, order in chain:
                x = operation(x.transpose(order), axis)
            return x

        return program

    program = jax.jit(next(filter(is_proved, iter(draw, None))))
    x, others = random.normal(size=(2, N, N, N)).astype(np.float32)
    others[4] = x[1]  # the same agent, in another slot and among other neighbours
    np.testing.assert_allclose(program(others)[4], program(x)[1], rtol=1e-5, atol=1e-5)


class Recurrent(eqx.Module):
    cell: eqx.nn.GRUCell
    head: eqx.nn.MLP

    def __call__(self, observed, steps, key):
        def one_agent(velocity):
            state, _ = jax.lax.scan(lambda state, v: (self.cell(v, state), None), jnp.zeros(5), velocity)
            return self.head(state).reshape(3, steps, 2).cumsum(axis=1)

        paths = observed.position[:, :, None, -1:] + jax.vmap(jax.vmap(one_agent))(observed.velocity)
        return jaxeval.Forecast(paths, jnp.full(paths.shape[:3], 1 / 3))


@pytest.fixture(scope="module")
def data():
    return jaxeval.prepare("simulated", frames=45, windows="partial")


def test_a_recurrent_model_scores_and_predicts_as_it_does_in_scenes(data, monkeypatch):
    key = jax.random.key(0)
    model = Recurrent(eqx.nn.GRUCell(2, 5, key=key), eqx.nn.MLP(5, 72, 7, 1, key=key))
    assert Run(model, data).parts[0].source.packed.apply.fields == {"position", "velocity"}
    packed, forecasts = jaxeval.evaluate(model, data, per_agent=True), jaxeval.predict(model, data)
    monkeypatch.setattr("jaxeval.evaluation.agent_by_agent.agent_by_agent", lambda trace: None)
    monkeypatch.setattr(loop, "packed_batches", None)
    in_scenes, expected = jaxeval.evaluate(model, data, per_agent=True), jaxeval.predict(model, data)
    assert packed.signature == in_scenes.signature
    np.testing.assert_allclose(packed.per_agent["minADE_3"], in_scenes.per_agent["minADE_3"], rtol=1e-5)
    np.testing.assert_array_equal(forecasts.agent_id, expected.agent_id)
    np.testing.assert_allclose(forecasts.positions, expected.positions, atol=1e-5)


@pytest.mark.parametrize(
    "extra",
    [
        lambda observed, key: jax.random.normal(key),
        lambda observed, key: observed.valid.sum(),
        lambda observed, key: observed.scene.place_bits[0, 0],
        lambda observed, key: observed.to_predict[..., None, None],
    ],
)
def test_a_predictor_that_reads_its_key_or_its_scene_sees_scenes(data, extra):
    def predictor(observed, steps, key):
        return observed.position[:, :, -1:].repeat(steps, axis=2) + extra(observed, key)

    assert Run(predictor, data).parts[0].source.packed is None
