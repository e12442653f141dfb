"""Arrays on which other evaluators are silently wrong. Faulty files are tested with their readers."""

import numpy as np
import pytest

import jaxeval
from tests.compiled import jitted_tally

MARGINAL = {"av2": "MR_6", "av1": "MR_6", "unitraj": "MR_6", "nuscenes": "MissRate_10"}
WORLDS = jaxeval.protocol("av2_multi_agent")


def off_by(errors, steps=4):
    """A scene whose agents stand at 0, with `[agents, modes]` constant errors along x."""
    errors = np.array(errors, float)
    pred = np.tile(errors[None, :, :, None, None] * [1, 0], (1, 1, 1, steps, 1))
    return pred, np.zeros((1, len(errors), steps, 2))


@pytest.mark.parametrize("name", MARGINAL)
@pytest.mark.parametrize("errors", [[np.nan] * 6, [np.nan] + [5] * 5, [0] * 5 + [np.inf]])
def test_a_forecast_that_is_not_finite_misses_and_is_counted(name, errors):
    with np.errstate(invalid="ignore"):
        tally = jaxeval.protocol(name).tally(*off_by([errors]), probs=np.full((1, 1, 6), 1 / 6))
    means = tally.compute()
    assert means[MARGINAL[name]] == tally.counter("non_finite_agents") == 1
    assert all(np.isnan(value) for key, value in means.items() if "DE_" in key)


def test_a_nan_actor_erases_no_collision():
    measured = WORLDS.measure(*off_by([[0.1], [0.2], [np.nan], [50]])).metrics
    collided = np.asarray(measured["actorCR_6"].value[0])
    assert collided[[0, 1, 3]].tolist() == [1, 1, 0]
    assert collided[2] != 0
    assert measured["actorMR_6"].value[0].tolist() == [0, 0, 1, 1]


def test_probabilities_for_each_actor_are_refused_for_worlds():
    with pytest.raises(ValueError, match=r"probs.*\(1, 2, 3\)"):
        WORLDS.tally(*off_by([[1, 2, 3]] * 2), probs=np.full((1, 2, 3), 1 / 3))


@pytest.mark.parametrize("name", ["av2", "av1", "unitraj"])
def test_the_brier_penalty_is_that_of_the_best_mode(name):
    means = jaxeval.protocol(name).tally(*off_by([[1.0, 1.2]]), probs=np.array([[[0.1, 0.9]]])).compute()
    assert next(value for key, value in means.items() if "brier-minFDE" in key) == pytest.approx(1.81)


@pytest.mark.parametrize(
    ("name", "probs"),
    [
        *((name, probs) for name in ("av2", "av1", "unitraj") for probs in ([2.0, -1.0], np.log([0.1, 0.9]))),
        ("av2", [1.0, 1.0]),
        ("unitraj", [1.0, 1.0]),
        ("nuscenes", [np.nan, 0.5]),
    ],
)
def test_false_probabilities_are_refused_or_counted(name, probs):
    protocol, paths, probs = jaxeval.protocol(name), off_by([[1.0, 1.2]]), np.array([[probs]])
    with pytest.raises(jaxeval.InputError, match="invalid probs"):
        protocol.tally(*paths, probs=probs)
    means = jitted_tally(protocol)(*paths, probs=probs).compute()
    assert all(np.isnan(value) for key, value in means.items() if "DE_" in key)


@pytest.mark.parametrize("name", MARGINAL)
def test_nan_under_the_mask_changes_nothing(name):
    pred, target = off_by([[1], [7]])
    valid = np.array([[[True, False, True, False], [False] * 4]])
    target[~valid] = pred[:, :, 0][~valid] = np.nan
    report = jaxeval.protocol(name).tally(pred, target, valid).report().rows["all"]
    assert (report.agents, report.metrics["minADE_1"], report.metrics["minFDE_1"]) == (1, 1, 1)


def test_unscored_actors_neither_choose_the_world_nor_collide():
    pred, target = off_by([[5, 0], [np.nan, np.nan], [0, 0], [0, 0]])
    valid = np.tile(np.array([True, False, False, False])[None, :, None], (1, 1, 4))
    means = WORLDS.tally(pred, target, valid, probs=np.array([[0.5, 0.5]])).compute()
    assert (means["avgMinFDE_6"], means["actorMR_6"], means["actorCR_6"]) == (0, 0, 0)


@pytest.mark.parametrize("name", [*MARGINAL, "av2_multi_agent"])
@pytest.mark.parametrize(
    ("pred", "target"),
    [
        ((1, 3, 1, 1, 2), (1, 3, 12, 2)),
        ((1, 3, 1, 10, 2), (1, 3, 12, 2)),
        ((1, 3, 1, 12, 2), (1, 3, 1, 2)),
        ((1, 3, 1, 12, 2), (1, 12, 3, 2)),
        ((5, 3, 1, 12, 2), (3, 12, 2)),
    ],
)
def test_shapes_are_never_broadcast_or_reshaped(name, pred, target):
    with pytest.raises(ValueError, match="shape") as raised:
        jaxeval.protocol(name).tally(np.zeros(pred), np.zeros(target))
    assert str(pred) in str(raised.value)
    assert str(target) in str(raised.value)


def test_modes_beyond_the_probabilities_are_refused():
    with pytest.raises(ValueError, match="probs"):
        jaxeval.protocol("av1").tally(*off_by([[5, 5, 0]]), probs=np.array([[[0.5, 0.5]]]))


@pytest.mark.parametrize("errors", [[3, 0], [0, 2]])
def test_nuscenes_misses_where_argoverse_hits(errors):
    pred, target = np.array([[[[[error, 0.0] for error in errors]]]]), np.zeros((1, 1, 2, 2))
    assert jaxeval.protocol("nuscenes").tally(pred, target).compute()["MissRate_1"] == 1
    assert jaxeval.protocol("av2").tally(pred, target).compute()["MR_1"] == 0


@pytest.mark.parametrize(("name", "error"), [("nuscenes", 3), ("av1", 1), ("av2", 1)])
def test_which_of_equally_probable_modes_ranks_first(name, error):
    means = jaxeval.protocol(name).tally(*off_by([[1, 2, 3]]), probs=np.full((1, 1, 3), 1 / 3)).compute()
    assert means["minFDE_1"] == error
