import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxeval import InputError, to_agent_frame, to_city_frame

RANDOM = np.random.default_rng(0)
POINTS, ORIGIN, HEADING = (RANDOM.normal(0, 3, shape) for shape in [(3, 4, 5, 6, 2), (3, 4, 2), (3, 4)])


def test_matches_complex_arithmetic_and_inverts():
    shifted = (POINTS - ORIGIN[:, :, None, None]) @ [1, 1j]
    local = to_agent_frame(POINTS, ORIGIN, HEADING)
    np.testing.assert_allclose(local @ [1, 1j], shifted / np.exp(1j * HEADING)[..., None, None], atol=1e-12)
    np.testing.assert_allclose(to_city_frame(local, ORIGIN, HEADING), POINTS, atol=1e-12)


def test_a_model_output_reaches_the_city_frame_in_float64():
    city = to_city_frame(jnp.array([[0.125, 0.0]], jnp.bfloat16), np.array([4_000_000.1, 0.0]), jnp.zeros(()))
    assert city.dtype == np.float64
    assert city[0, 0] == 4_000_000.1 + 0.125


@pytest.mark.parametrize("transform", [to_agent_frame, to_city_frame])
def test_jax_arrays_stay_jax_arrays(transform):
    wanted, on_device = transform(POINTS, ORIGIN, HEADING), map(jnp.asarray, (POINTS, ORIGIN, HEADING))
    results = [
        transform(*on_device),
        jax.jit(jax.vmap(transform))(POINTS, ORIGIN, HEADING),
        jax.jit(lambda points: transform(points, ORIGIN, HEADING))(POINTS),
    ]
    for result in results:
        assert isinstance(result, jax.Array)
        np.testing.assert_allclose(result, wanted, atol=1e-5)
    gradient = jax.grad(lambda point: transform(point, np.zeros(2), 0.0)[0])(jnp.ones(2))
    assert gradient.tolist() == [1, 0]


@pytest.mark.parametrize(
    "shapes", [((3, 5, 2), (5, 2), (5,)), ((3, 5, 2), (1, 2), (1,)), ((3, 3), (2,), ()), ((2,), (2, 2), (2,))]
)
def test_nothing_is_broadcast(shapes):
    with pytest.raises(InputError, match="do not fit"):
        to_agent_frame(*map(np.zeros, shapes))


@pytest.mark.may_skip  # torch is on one line of CI
def test_tensors_with_a_gradient_or_in_bfloat16():
    torch = pytest.importorskip("torch")
    points = torch.tensor([[3.0, -1.0]], dtype=torch.bfloat16, requires_grad=True)
    city = to_city_frame(points, torch.tensor([4e6 + 0.1, 20], dtype=torch.float64), torch.tensor(0.0))
    np.testing.assert_allclose(city, [[4e6 + 3.1, 19]], rtol=0, atol=1e-9)
