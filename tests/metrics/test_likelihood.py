import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxeval
from benchmarks.cases.pedestrian_metrics import spiral


def clouds(seed, agents=5, modes=7, steps=3):
    """Samples with a covariance of their own at each step, targets near them, and masks."""
    random = np.random.default_rng(seed)
    centre = random.uniform(-10, 10, (agents, steps, 2))
    shape = random.normal(size=(agents, steps, 2, 2)) + 3 * np.eye(2)
    pred = centre[:, None] + np.einsum(
        "atij,aktj->akti", shape, random.normal(size=(agents, modes, steps, 2))
    )
    valid, mode_valid = random.random((agents, steps)) < 0.8, random.random((agents, modes)) < 0.8
    valid[:, 0], valid[1], mode_valid[:, -4:] = True, False, True
    target = centre + 2 * random.normal(size=centre.shape)
    return pred.astype(np.float32), target.astype(np.float32), valid, mode_valid


def scipy_kde(pred, target, valid, mode_valid):
    density = np.zeros(valid.shape)
    for agent, step in zip(*np.nonzero(valid), strict=True):
        samples = pred[agent, mode_valid[agent], step].astype(float)
        density[agent, step] = stats.gaussian_kde(samples.T).logpdf(target[agent, step])[0]
    return density


def test_densities_agree_with_scipy():
    random = np.random.default_rng(0)
    mean, target, scale = random.normal(size=(4, 3, 2)), random.normal(size=(3, 2)), np.array([0.5, 2.0])
    gaussian = stats.norm(mean, scale).logpdf(target).sum(-1)
    np.testing.assert_allclose(jaxeval.gaussian_log_density(mean, target, scale), gaussian, rtol=1e-5)
    laplace = stats.laplace(mean, scale).logpdf(target).sum(-1)
    np.testing.assert_allclose(jaxeval.laplace_log_density(mean, target, scale), laplace, rtol=1e-5)
    correlated = stats.multivariate_normal(cov=[[0.25, -0.8], [-0.8, 4]]).logpdf(target - mean)
    np.testing.assert_allclose(jaxeval.gaussian_log_density(mean, target, scale, -0.8), correlated, rtol=1e-5)


def test_densities_of_other_dimensions():
    point = np.ones(3)
    assert jaxeval.gaussian_log_density(point, point, [2.0]) == pytest.approx(3 * stats.norm(0, 2).logpdf(0))
    with pytest.raises(jaxeval.InputError, match="2 coordinates, not 3"):
        jaxeval.gaussian_log_density(point, point, point, 0.5)


def test_laplace_density_is_flat_at_its_mean_and_keeps_map_coordinates():
    assert not jax.grad(jaxeval.laplace_log_density)(jnp.ones(2), jnp.ones(2), jnp.ones(2)).any()
    assert jaxeval.laplace_log_density([4e6 + 0.1], [4e6], [0.5]) == pytest.approx(-0.2)


@pytest.mark.parametrize(("agents", "modes"), [(5, 7), (150, 100), (9, 2000)])
@pytest.mark.usefixtures("each_form")
def test_kde_agrees_with_scipy(agents, modes):
    pred, target, valid, mode_valid = clouds(agents, agents, modes)
    expected = np.maximum(scipy_kde(pred, target, valid, mode_valid), -20)
    pred[~(mode_valid[..., None] & valid[:, None])] = np.nan
    target[~valid] = np.inf

    density = jaxeval.kde_log_density(pred, target, valid, mode_valid=mode_valid)
    np.testing.assert_array_equal(density.valid, valid)
    np.testing.assert_allclose(density.value, expected, rtol=1e-4, atol=1e-4)
    nll = jaxeval.kde_nll(pred, target, valid, mode_valid=mode_valid)
    np.testing.assert_array_equal(nll.valid, valid.any(-1))
    np.testing.assert_allclose(nll.value, -expected.sum(-1) / np.maximum(valid.sum(-1), 1), rtol=1e-4)


def test_kde_floor():
    pred, target, valid, mode_valid = clouds(0)
    far = (pred, target + 200, valid)
    np.testing.assert_array_equal(jaxeval.kde_log_density(*far, mode_valid=mode_valid).value[valid], -20)
    unfloored = jaxeval.kde_log_density(*far, mode_valid=mode_valid, floor=-np.inf)
    np.testing.assert_allclose(unfloored.value, scipy_kde(*far, mode_valid), rtol=1e-4)


@pytest.mark.parametrize("modes", [1, 3, 2000])
def test_kde_has_no_value_for_samples_on_a_point_or_a_line(modes):
    random = np.random.default_rng(modes)
    angle = np.concatenate([[0, np.pi / 2, np.pi / 4], random.uniform(0, np.pi, 197)])
    direction = np.stack([np.cos(angle), np.sin(angle)], -1)[:, None, None]
    centre = random.normal(size=(200, 1, 1, 2)) * 10 ** random.uniform(-2, 4, (200, 1, 1, 1))
    spreads = np.array([0, 1e-4, 1e-2, 1, 100])[:, None]
    pred = (centre + direction * spreads * random.normal(size=(200, modes, 5, 1))).astype(np.float32)
    nll = jaxeval.kde_nll(pred, pred[:, 0] + 1)
    assert not nll.valid.any()
    assert np.isnan(nll.mean())


def test_kde_keeps_thin_and_tiny_clouds():
    random = np.random.default_rng(0)
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    spreads = np.array([[1, 1e-3], [1e-3, 1e-3], [300, 300]])
    points = ((random.normal(size=(1, 21, 3, 2)) * spreads) @ turn + 5).astype(np.float32)
    pred, target = points[:, 1:], points[:, 0]
    expected = scipy_kde(pred, target, np.ones((1, 3), bool), np.ones((1, 20), bool))
    np.testing.assert_allclose(jaxeval.kde_log_density(pred, target).value, expected, atol=2e-3)


def test_kde_nll_leaves_out_singular_steps_and_their_gradient():
    pred, target, _, _ = clouds(0)
    pred[:, :, 0] = 1.5
    expected = jaxeval.kde_nll(pred[:, :, 1:], target[:, 1:]).value
    np.testing.assert_allclose(jaxeval.kde_nll(pred, target).value, expected, rtol=1e-6)
    gradient = jax.grad(lambda pred: jaxeval.kde_nll(pred, target).value.sum())(pred)
    assert np.isfinite(gradient).all()
    assert not gradient[:, :, 0].any()


def test_kde_gradient_agrees_with_differences_of_scipy():
    pred, target, valid, mode_valid = clouds(3)
    pred_gradient, target_gradient = jax.grad(
        lambda *points: jaxeval.kde_log_density(
            *points, valid, mode_valid=mode_valid, floor=-1e9
        ).value.sum(),
        (0, 1),
    )(pred, target)
    random = np.random.default_rng(0)
    along, across = 1e-6 * random.normal(size=pred.shape), 1e-6 * random.normal(size=target.shape)
    up, down = (scipy_kde(pred + s * along, target + s * across, valid, mode_valid).sum() for s in (1, -1))
    change = np.vdot(pred_gradient, along) + np.vdot(target_gradient, across)
    assert change == pytest.approx((up - down) / 2, rel=1e-3)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_kde_is_nan_and_counted_where_a_point_is_not_finite(bad):
    pred, target, _, _ = clouds(0)
    pred[4] = 0
    pred[0, 0, 1, 0] = pred[1, 3, 2, 1] = target[2, 0, 1] = pred[4, 2, 0, 0] = bad
    density = jaxeval.kde_log_density(pred, target)
    assert np.argwhere(np.isnan(density.value)).tolist() == [[0, 1], [1, 2], [2, 0], [4, 0]]
    assert np.isnan(jaxeval.kde_nll(pred, target).value).tolist() == [True, True, True, False, True]


def test_kde_of_2000_samples_needs_little_memory():
    pred, target = (jax.ShapeDtypeStruct(shape, np.float32) for shape in [(997, 2000, 12, 2), (997, 12, 2)])
    with jax.default_device(jax.devices("cpu")[0]):
        memory = jax.jit(jaxeval.kde_nll).lower(pred, target).compile().memory_analysis()
    assert memory.temp_size_in_bytes < memory.argument_size_in_bytes / 20


def test_kde_needs_planar_points():
    with pytest.raises(jaxeval.InputError, match=r"\(4, 1, 3\), expected \(4, 1, 2\)"):
        jaxeval.kde_nll(np.zeros((4, 1, 3)), np.zeros((1, 3)))


@pytest.mark.parametrize("kind", ["gaussian", "correlated", "laplace"])
def test_mixture_agrees_with_scipy(kind):
    pred, target, valid, mode_valid = clouds(1)
    random = np.random.default_rng(2)
    scales, probs = random.uniform(0.1, 3, pred.shape), random.dirichlet(np.ones(7), 5)
    rho = random.uniform(-0.9, 0.9, pred.shape[:-1]) * (kind == "correlated")
    density = stats.laplace(pred, scales).logpdf(target[:, None]).sum(-1)
    if kind != "laplace":
        for a, k, t in np.ndindex(rho.shape):
            covariance = np.outer(scales[a, k, t], scales[a, k, t]) * np.where(np.eye(2), 1, rho[a, k, t])
            density[a, k, t] = stats.multivariate_normal(pred[a, k, t], covariance).logpdf(target[a, t])
    weights = probs * mode_valid / (probs * mode_valid).sum(-1, keepdims=True)
    likelihood = special.logsumexp((density * valid[:, None]).sum(-1), b=weights, axis=-1)

    unread = ~(mode_valid[..., None] & valid[:, None])
    pred[unread], scales[unread], rho[unread], probs[~mode_valid] = np.nan, 0, 1, np.nan

    def nll(pred, scales, probs, rho):
        family = {"correlations": rho} if kind == "correlated" else {"family": kind}
        options = {"scales": scales, "probs": probs, "mode_valid": mode_valid, **family}
        return jaxeval.mixture_nll(pred, target, valid, **options)

    result = nll(pred, scales, probs, rho)
    np.testing.assert_array_equal(result.valid, valid.any(-1))
    np.testing.assert_allclose(result.value, -likelihood / np.maximum(valid.sum(-1), 1), rtol=1e-5, atol=1e-6)
    gradients = jax.grad(lambda arrays: nll(*arrays).mean())((pred, scales, probs, rho))
    assert all(np.isfinite(gradient).all() for gradient in gradients)


def test_mixture_cannot_change_mode_between_steps():
    pred = np.array([[[0.0, 0], [10, 0]], [[10, 0], [0, 0]]])
    nll = jaxeval.mixture_nll(pred, np.zeros((2, 2)), scales=np.ones_like(pred))
    assert nll.value == pytest.approx(50 / 2 + np.log(2 * np.pi))


def test_mixture_is_nan_for_a_bad_component_even_of_no_weight():
    pred, scales = np.zeros((4, 2, 1, 2)), np.ones((4, 2, 1, 2))
    pred[1, 1], scales[2, 1], scales[3, 1] = np.inf, 0, -1
    nll = jax.jit(jaxeval.mixture_nll)(
        pred, np.zeros((4, 1, 2)), scales=scales, probs=np.array([[1.0, 0.0]] * 4)
    )
    np.testing.assert_allclose(nll.value, [np.log(2 * np.pi), np.nan, np.nan, np.nan], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "cauchy"}, "not 'cauchy'"),
        ({"family": "laplace", "correlations": np.zeros((3, 4))}, "belong to the 'gaussian'"),
        ({"scales": np.ones((3, 4, 1))}, r"\(3, 4, 1\), expected \(3, 4, 2\)"),
        ({"correlations": np.zeros(4)}, r"\(4,\), expected \(3, 4\)"),
        ({"probs": np.ones(1)}, r"\(1,\), expected \(3,\)"),
    ],
)
def test_mixture_refuses(options, message):
    with pytest.raises(jaxeval.InputError, match=message):
        jaxeval.mixture_nll(
            np.zeros((3, 4, 2)), np.zeros((4, 2)), **{"scales": np.ones((3, 4, 2)), **options}
        )


def test_expected_errors():
    pred = np.array([[0, 3, 99], [2, 2, 99], [np.nan] * 3])[..., None] * [1, 0]
    arguments = (pred, np.zeros((3, 2)), [True, True, False])
    equal = {"mode_valid": [True, True, False]}
    assert jaxeval.expected_ade(*arguments, **equal).value == 1.75
    assert jaxeval.expected_fde(*arguments, **equal).value == 2.5
    assert jaxeval.expected_ade(*arguments, **equal, probs=[0.125, 0.375, 0.5]).value == 1.875
    assert jaxeval.expected_fde(*arguments, **equal, probs=[0.125, 0.375, 0.5]).value == 2.25
    assert np.isnan(jaxeval.expected_ade(*arguments, probs=[0.5, 0.5, 0.0]).value)
    assert not jaxeval.expected_ade(*arguments, mode_valid=[False] * 3).valid


@pytest.mark.parametrize("probs", [[2.0, -1.0], [1.0, 1.0], [0.0, 0.0], [np.nan, 0.5]])
def test_what_is_not_a_probability_gives_nan(probs):
    pred, target = np.ones((2, 1, 2)), np.zeros((1, 2))
    assert np.isnan(jaxeval.expected_fde(pred, target, probs=probs).value)
    assert np.isnan(jaxeval.mixture_nll(pred, target, scales=pred, probs=probs).value)


def test_kde_nll_of_the_spiral_on_eth_ucy(real_data):
    expected = json.loads((real_data / "eth_ucy/expected.json").read_text())["spiral_20"]["complete"]
    data = jaxeval.prepare("eth_ucy", real_data / "eth_ucy").select(context=False)
    totals = np.zeros((5, 2))
    for batch in data.batches(64, one_shape=True):
        nll = jaxeval.kde_nll(spiral(batch), batch.target, batch.valid)
        np.add.at(totals, batch.row, np.stack([nll.value.sum(1), nll.count(1)], axis=1))
    assert totals[:, 1].sum() == data.agent_count
    wanted = [expected[row]["KDE-NLL"] for row in data.info.rows]
    np.testing.assert_allclose(totals[:, 0] / totals[:, 1], wanted, atol=1e-5)
