import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxeval
from jaxeval import losses

TRUTH = np.array([[1, 0], [2, 0]], np.float32)
MODES = np.array([[[1, 0.5], [2, 2]], [[1, 3], [2, 1]], [[0, 0], [-1, 0]]], np.float32)
LOGITS = np.array([0.5, 1, -2], np.float32)
BETA, SMOOTHING = 0.7, 0.2


def test_worked_example():
    scale = np.full_like(MODES, 0.8)
    assert losses.best_mode(MODES, TRUTH) == 0
    assert losses.best_mode(MODES, TRUTH, by="fde") == 1
    found = [
        losses.smooth_l1(MODES[0], TRUTH),
        losses.cross_entropy(LOGITS, 0),
        losses.cross_entropy(LOGITS, 0, label_smoothing=0.2),
        losses.winner_takes_all(MODES, TRUTH, logits=LOGITS, label_smoothing=0.2),
        losses.laplace_nll(MODES[0], TRUTH, scale=scale[0]),
        losses.cross_entropy(LOGITS, special.softmax([-1.25, -2, -2])),
        losses.laplace_winner_takes_all(MODES, TRUTH, scale=scale, logits=LOGITS),
    ]
    expected = [0.406250, 1.004597, 1.137930, 0.406250 + 1.137930, 1.251254, 1.490388, 1.996447]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def random_case(scenes=3, agents=4, modes=5, steps=7):
    """Values and masks. Scene 0 and agent 1 are padding, and one agent and one scene have no mode."""
    random = np.random.default_rng(0)
    shape = (scenes, agents, modes, steps)
    values = {
        "pred": random.normal(size=(*shape, 2)),
        "target": random.normal(size=(scenes, agents, steps, 2)),
        "scale": random.uniform(0.5, 2, (*shape, 2)),
        "correlation": random.uniform(-0.8, 0.8, (scenes, agents, steps)),
        "logits": random.normal(size=shape[:3]),
        "scene_logits": random.normal(size=(scenes, modes)),
    }
    masks = {
        "valid": random.random((scenes, agents, steps)) < 0.7,
        "modes": random.random(shape[:3]) < 0.7,
        "worlds": random.random((scenes, modes)) < 0.7,
    }
    masks["valid"][0] = masks["valid"][:, 1] = masks["modes"][1, 0] = masks["worlds"][3:4] = False
    masks["modes"][:, 2:, 0] = masks["worlds"][:3, 0] = True
    return {name: array.astype(np.float32) for name, array in values.items()}, masks


def one_path(values, masks):
    return values["pred"][:, :, 0], values["target"], masks["valid"]


def contest(loss, by, joint):
    def call(values, masks, **options):
        if loss is losses.winner_takes_all:
            options |= {"beta": BETA, "label_smoothing": SMOOTHING}
        else:
            options |= {"scale": values["scale"]}
        logits, modes = ("scene_logits", "worlds") if joint else ("logits", "modes")
        arrays = (values["pred"], values["target"], masks["valid"])
        return loss(*arrays, logits=values[logits], mode_valid=masks[modes], by=by, joint=joint, **options)

    return call


LOSSES = {
    "smooth_l1": lambda v, m, **k: losses.smooth_l1(*one_path(v, m), beta=BETA, **k),
    "laplace": lambda v, m, **k: losses.laplace_nll(*one_path(v, m), scale=v["scale"][:, :, 0], **k),
    "gaussian": lambda v, m, **k: losses.gaussian_nll(
        *one_path(v, m), scale=v["scale"][:, :, 0], correlation=v["correlation"], **k
    ),
    "heading": lambda v, m, **k: losses.heading_loss(
        v["pred"][:, :, 0, :, 0], v["target"][..., 0], m["valid"], **k
    ),
    "smooth_l1 ade agent": contest(losses.winner_takes_all, "ade", False),
    "smooth_l1 fde scene": contest(losses.winner_takes_all, "fde", True),
    "laplace fde agent": contest(losses.laplace_winner_takes_all, "fde", False),
    "laplace ade scene": contest(losses.laplace_winner_takes_all, "ade", True),
}
each_loss = pytest.mark.parametrize("name", LOSSES)


def agent_loss(kind, values, masks, scene, agent, mode):
    total = []
    for step in np.flatnonzero(masks["valid"][scene, agent]):
        error = values["pred"][scene, agent, mode, step] - values["target"][scene, agent, step]
        scale = values["scale"][scene, agent, mode, step]
        if kind == "smooth_l1":
            total += [e * e / (2 * BETA) if abs(e) < BETA else abs(e) - BETA / 2 for e in error]
        elif kind == "laplace":
            total += list(np.log(2 * scale) + np.abs(error) / scale)
        elif kind == "gaussian":
            rho = values["correlation"][scene, agent, step]
            covariance = np.outer(scale, scale) * [[1, rho], [rho, 1]]
            total.append(-stats.multivariate_normal.logpdf(error, cov=covariance))
        else:
            total.append(1 - np.cos(error[0]))
    return np.mean(total)


def loop(name, values, masks, chooser=None):
    """The loss in float64. Winners and soft labels come from `chooser`, as they have no gradient."""
    values = {key: array.astype(np.float64) for key, array in values.items()}
    chooser, (kind, *options) = chooser or values, name.split()
    scored = np.argwhere(masks["valid"].any(axis=-1))
    if not options:
        return np.mean([agent_loss(kind, values, masks, scene, agent, 0) for scene, agent in scored])
    joint, total = options[1] == "scene", []
    for group in [scored[scored[:, 0] == s] for s in set(scored[:, 0])] if joint else scored[:, None]:
        place = group[0, 0] if joint else tuple(group[0])
        modes = np.flatnonzero(masks["worlds" if joint else "modes"][place])
        if not len(modes):
            continue
        errors = np.zeros(len(modes))
        for s, a in group:
            offsets = (chooser["pred"][s, a, modes] - chooser["target"][s, a])[:, masks["valid"][s, a]]
            distances = np.linalg.norm(offsets, axis=-1)
            errors += (distances.mean(axis=1) if options[0] == "ade" else distances[:, -1]) / len(group)
        best = errors.argmin()
        log_p = special.log_softmax(values["scene_logits" if joint else "logits"][place][modes])
        if kind == "laplace":
            entropy = -0.5 * special.softmax(-errors) @ log_p
        else:
            entropy = -(1 - SMOOTHING) * log_p[best] - SMOOTHING * log_p.mean()
        total.append(
            np.mean([agent_loss(kind, values, masks, s, a, modes[best]) for s, a in group]) + entropy
        )
    return np.mean(total)


VALUE_AND_GRADIENT = {name: jax.jit(jax.value_and_grad(loss)) for name, loss in LOSSES.items()}


@each_loss
def test_value_and_gradient_match_a_float64_loop_and_its_finite_differences(name):
    values, masks = random_case()
    value, gradient = VALUE_AND_GRADIENT[name](values, masks)
    assert value == pytest.approx(loop(name, values, masks), abs=2e-6)
    random = np.random.default_rng(1)
    for key, array in values.items():
        direction = random.normal(size=array.shape)
        above, below = (
            loop(name, values | {key: array + h * direction}, masks, values) for h in (1e-6, -1e-6)
        )
        assert np.vdot(gradient[key], direction) == pytest.approx((above - below) / 2e-6, abs=1e-5), key


@pytest.mark.parametrize("name", ["smooth_l1 ade agent", "laplace ade scene"])
def test_large_batches_and_long_horizons(name):
    values, masks = random_case(scenes=9, agents=6, modes=4, steps=30)
    assert LOSSES[name](values, masks) == pytest.approx(loop(name, values, masks), abs=2e-6)


@each_loss
@pytest.mark.parametrize("filler", [np.nan, np.inf, -1e30])
def test_filler_changes_no_value_and_no_gradient(name, filler):
    values, masks = random_case()
    valid, scored = masks["valid"], masks["valid"].any(axis=-1)
    modes = masks["modes"] if "agent" in name else masks["worlds"][:, None] if "scene" in name else True
    counted = (valid[:, :, None] & np.broadcast_to(modes, masks["modes"].shape)[..., None])[..., None]
    kept = {
        "pred": counted,
        "scale": counted,
        "target": counted.any(axis=2),
        "correlation": valid,
        "logits": masks["modes"] & scored[..., None],
        "scene_logits": masks["worlds"] & scored.any(axis=-1, keepdims=True),
    }
    filled = {key: np.where(kept[key], array, np.float32(filler)) for key, array in values.items()}
    clean = VALUE_AND_GRADIENT[name](values, masks)
    chex.assert_tree_all_finite(clean)
    chex.assert_trees_all_equal(VALUE_AND_GRADIENT[name](filled, masks), clean)


@each_loss
def test_a_loss_over_nothing_is_zero(name):
    values, masks = random_case()
    values = {key: np.full_like(array, np.nan) for key, array in values.items()}
    result = VALUE_AND_GRADIENT[name](values, masks | {"valid": np.zeros_like(masks["valid"])})
    assert all((leaf == 0).all() for leaf in jax.tree.leaves(result))


@each_loss
@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_fault_in_any_counted_mode_is_not_skipped(name, fault):
    values, masks = random_case()
    masks["valid"][2, 3] = masks["modes"][2, 3] = masks["worlds"][2] = True
    for mode in range(5 if " " in name else 1):
        pred = values["pred"].copy()
        pred[2, 3, mode, 1, 0] = fault
        assert np.isnan(VALUE_AND_GRADIENT[name](values | {"pred": pred}, masks)[0])


@each_loss
def test_an_exact_prediction_has_no_gradient(name):
    values, masks = random_case()
    values["pred"][:] = values["target"][:, :, None]
    assert (VALUE_AND_GRADIENT[name](values, masks)[1]["pred"] == 0).all()


@pytest.mark.parametrize("name", ["gaussian", "smooth_l1 ade agent", "laplace ade scene"])
def test_unreduced_losses_map_over_scenes_and_average_to_the_loss(name):
    values, masks = random_case()
    one_scene = lambda *scene: LOSSES[name](*jax.tree.map(lambda a: a[None], scene), reduce=False)  # noqa: E731
    each = jax.jit(jax.vmap(one_scene))(values, masks)
    assert not each.valid[0].any()
    assert each.mean() == pytest.approx(loop(name, values, masks), abs=2e-6)


@pytest.mark.parametrize("joint", [False, True])
def test_the_parts_compose_to_winner_takes_all(joint):
    values, masks = random_case()
    pred, target, valid = values["pred"], values["target"], masks["valid"]
    mode = losses.best_mode(pred, target, valid, joint=joint)
    parts = losses.smooth_l1(losses.select_mode(pred, mode, joint=joint), target, valid, reduce=False)
    whole = losses.winner_takes_all(pred, target, valid, joint=joint, reduce=False)
    chex.assert_trees_all_close(parts.mean_over(-1) if joint else parts, whole, atol=1e-6)


def test_only_the_first_of_tied_winners_has_a_gradient():
    gradient = jax.grad(losses.winner_takes_all)(MODES[[1, 0, 0]], TRUTH)
    assert np.abs(gradient).sum(axis=(1, 2)).astype(bool).tolist() == [False, True, False]


def test_beta_zero_is_the_absolute_error():
    value, gradient = jax.value_and_grad(losses.smooth_l1)(MODES[0], TRUTH, beta=0.0)
    assert value == 2.5 / 4
    assert gradient.tolist() == [[0, 0.25], [0, 0.25]]


def test_cross_entropy_of_faulty_labels_and_logits_is_nan():
    for label in (3, -1):
        assert np.isnan(losses.cross_entropy(LOGITS, label))
        assert np.isnan(losses.select_mode(LOGITS, label))
    assert np.isnan(losses.cross_entropy(LOGITS, 1, mode_valid=[True, False, True]))
    for fault in (np.nan, np.inf, -np.inf):
        assert np.isnan(losses.cross_entropy([0.0, fault, 1.0], 0))
    assert losses.cross_entropy([LOGITS, LOGITS], [0, -1], [True, False]) == pytest.approx(1.004597)


def test_collapsed_distributions_stay_finite():
    def loss(scale, correlation):
        gaussian = losses.gaussian_nll(MODES[0], TRUTH, scale=scale, correlation=correlation)
        return gaussian + losses.laplace_nll(MODES[0], TRUTH, scale=scale)

    chex.assert_tree_all_finite(jax.value_and_grad(loss, (0, 1))(jnp.zeros((2, 2)), jnp.array([1.0, -1.0])))
    assert np.isnan(loss(jnp.full((2, 2), np.nan), jnp.zeros(2)))


def test_precision():
    far = 4e6 + TRUTH.astype(np.float64)
    assert losses.winner_takes_all(far[None] + 0.01, far, beta=0) == pytest.approx(0.01, abs=1e-6)
    narrow = losses.winner_takes_all(jnp.bfloat16(MODES), TRUTH, logits=jnp.bfloat16(LOGITS))
    assert narrow.dtype == np.float32
    assert narrow == pytest.approx(0.406250 + 1.004597)
    assert losses.heading_loss([1e-4], [0.0]) == pytest.approx(5e-9, rel=1e-4)
    assert losses.heading_loss([np.pi - 0.1], [0.1 - np.pi]) == pytest.approx(1 - np.cos(0.2), abs=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.smooth_l1(MODES, TRUTH), r"\(3, 2, 2\).*\(2, 2\)"),
        (lambda: losses.smooth_l1(TRUTH, TRUTH, beta=-1), "beta"),
        (lambda: losses.winner_takes_all(TRUTH, TRUTH), "modes"),
        (lambda: losses.winner_takes_all(MODES, TRUTH, [True]), r"valid has shape \(1,\)"),
        (lambda: losses.winner_takes_all(MODES, TRUTH, logits=LOGITS[None]), r"\(1, 3\), expected \(3,\)"),
        (lambda: losses.winner_takes_all(MODES[None], TRUTH[None], logits=[LOGITS], joint=True), "logits"),
        (lambda: losses.winner_takes_all(MODES, TRUTH, label_smoothing=2), "label_smoothing"),
        (lambda: losses.best_mode(MODES, TRUTH, by="mse"), "'ade' or 'fde'"),
        (lambda: losses.laplace_winner_takes_all(MODES, TRUTH, scale=TRUTH), "scale has shape"),
        (lambda: losses.laplace_nll(TRUTH, TRUTH, scale=1.0), "scale has shape"),
        (lambda: losses.gaussian_nll(TRUTH, TRUTH, scale=TRUTH, correlation=TRUTH), "correlation has shape"),
        (lambda: losses.heading_loss(TRUTH, TRUTH[0]), "pred has shape"),
        (lambda: losses.cross_entropy(LOGITS, [0]), "label has shape"),
        (lambda: losses.cross_entropy(LOGITS, 0.0), "label has shape"),
        (lambda: losses.select_mode(MODES, [0, 1]), "mode has shape"),
    ],
)
def test_wrong_arguments_are_refused(call, message):
    with pytest.raises(jaxeval.InputError, match=message):
        call()


def test_map_coordinates_are_recentred_or_give_no_number():
    pred, target = (points + np.array([500_000.03, 5_400_000.07]) for points in (MODES, TRUTH))
    winner = losses.select_mode(pred, losses.best_mode(pred, target))
    assert losses.smooth_l1(winner, target) == pytest.approx(0.40625, abs=1e-6)
    assert losses.winner_takes_all(pred, target) == pytest.approx(0.40625, abs=1e-6)
    assert np.isnan(jax.jit(losses.winner_takes_all)(pred, target))


@pytest.mark.parametrize("loss", [losses.laplace_nll, losses.gaussian_nll])
def test_a_negative_scale_is_refused_or_nan(loss):
    scale = np.float32([[1, 1], [1, -0.5]])
    with pytest.raises(jaxeval.InputError, match="not positive"):
        loss(MODES[0], TRUTH, scale=scale)
    assert np.isnan(jax.jit(loss)(MODES[0], TRUTH, scale=scale))
    assert np.isfinite(loss(MODES[0], TRUTH, [True, False], scale=scale))
