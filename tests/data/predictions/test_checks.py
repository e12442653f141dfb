"""Known mistakes are refused with their cause, and models that are merely bad are scored."""

import dataclasses
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.cli.main import main
from jaxeval.data.predictions.rows import MatchedPredictions
from tests.data.helpers import as_text, write
from tests.data.predictions.helpers import refusal

UTM = np.array([5e5, 5.4e6])


def constant_velocity(data):
    """Plain forecasts, with `[N, 1, 1, 2]` arrays of what a mistaken script would use."""
    parts = []
    for batch in data.select(context=False).batches(4096):
        scene, slot = np.nonzero(batch.scored)
        ids = batch.recording[scene], batch.frame[scene], batch.agent_id[scene, slot]
        last, origin = batch.to_world(batch.last_position)[scene, slot], batch.origin[scene]
        step = batch.observed.velocity[scene, slot, -1] * data.info.dt
        parts.append((*ids, batch.observed.heading[scene, slot, -1], last, origin, step))
    *ids, heading, last, origin, step = map(np.concatenate, zip(*parts, strict=True))
    last, origin, step = (array[:, None, None].astype(float) for array in (last, origin, step))
    path = last + step * np.arange(1, data.info.pred_len + 1)[:, None]

    def given(positions, **fields):
        return jaxeval.Predictions("p", *ids, positions, **fields)

    return SimpleNamespace(**locals(), recording=ids[0])


def walkers(count, offset=(9, -4), seed=0, frames=13):
    random = np.random.default_rng(seed)
    start, angle = offset + random.uniform(-3, 3, (count, 1, 2)), random.uniform(0.6, 5.7, (count, 1))
    step = random.uniform(0.3, 0.6, (count, 1, 1)) * np.stack([np.cos(angle), np.sin(angle)], -1)
    points = start + step * (np.arange(frames) - 4)[:, None] + random.normal(0, 0.01, (count, frames, 2))
    rows = [(f, agent, *points[agent, f]) for agent in range(count) for f in range(frames)]
    return jaxeval.prepare("tracks", np.array(rows), dt=0.4, obs_len=5, pred_len=7)


@pytest.fixture(scope="module", params=["two walkers", "hall", "eth_ucy", "av2"])
def cv(request):
    if request.param == "two walkers":
        return constant_velocity(walkers(2, frames=12))
    if request.param == "hall":
        return constant_velocity(walkers(9))
    folder = request.getfixturevalue("real_data") / {"av2": "av2/val"}.get(request.param, request.param)
    return constant_velocity(jaxeval.prepare(request.param, folder).select(multi_agent=True))


MISTAKES = {
    "scene's origin": lambda cv: cv.path - cv.origin,
    "relative to the agent": lambda cv: cv.path - cv.last,
    "rotated": lambda cv: jaxeval.to_agent_frame(cv.path, cv.last[:, 0, 0], cv.heading),
    "displacements": lambda cv: np.diff(cv.path, axis=2, prepend=cv.last),
    "centimetres": lambda cv: cv.path * 100,
    "feet": lambda cv: cv.path / 0.3048,
    "swapped": lambda cv: cv.path[..., ::-1],
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_refused_with_its_cause_unless_it_is_meant(cv, cause):
    with pytest.raises(InputError, match=f"probably .*{cause}.*--as_given"):
        MatchedPredictions(cv.given(MISTAKES[cause](cv)), cv.data)
    MatchedPredictions(cv.given(MISTAKES[cause](cv), as_given=True), cv.data)


def test_paths_that_were_moved_back_but_not_turned_back_are_refused(cv):
    positions = cv.last + MISTAKES["rotated"](cv)
    if len(positions) > 2:
        with pytest.raises(InputError, match=r"probably in the agents' own axes.*--as_given"):
            MatchedPredictions(cv.given(positions), cv.data)
    along_x = np.arange(1, cv.path.shape[2] + 1)[:, None] * [1, 0]
    for speed in np.quantile(np.hypot(*cv.step.T), [0.5, 0.75, 0.9]):
        MatchedPredictions(cv.given(cv.last + speed * along_x), cv.data)


def test_a_bad_model_is_not_refused(cv):
    random = np.random.default_rng(0)
    forecasts = [cv.last + speed * (cv.path - cv.last) for speed in (0, -1, 3, 10)]
    forecasts += [cv.path + random.normal(0, sigma, cv.path.shape) for sigma in (1, 3, 10, 1000)]
    forecasts += [cv.path + offset for offset in (1, -2, 5, 100, (20, 12), (0, 3))]
    forecasts += [
        cv.path.astype(np.float32),
        cv.path.round(2),
        cv.path.round(1),
        cv.last.round(2) + 0 * cv.path + 0.1,
    ]
    for positions in forecasts:
        MatchedPredictions(cv.given(positions), cv.data)


def test_noise_on_a_few_agents_is_hardly_ever_taken_for_a_mistake():
    refused, random = 0, np.random.default_rng(0)
    for seed in range(8):
        cv = constant_velocity(walkers(1 + seed % 3, (3, 1), seed, frames=12))
        for _ in range(25):
            try:
                MatchedPredictions(cv.given(cv.path + random.normal(0, 3, cv.path.shape)), cv.data)
            except InputError:
                refused += 1
    assert refused == 0


def test_noise_is_no_mistake_in_any_of_many_one_agent_recordings(real_data):
    cv = constant_velocity(jaxeval.prepare("trajnetpp", real_data / "trajnetpp/biwi_hotel.ndjson"))
    random = np.random.default_rng(0)
    for sigma in np.repeat([1, 3, 10, 300, 3000], 4):
        MatchedPredictions(cv.given(cv.path + random.normal(0, sigma, cv.path.shape)), cv.data)


@pytest.mark.parametrize("cause", ["scene's origin", "centimetres", "swapped"])
def test_one_wrong_recording_is_found_among_good_or_noisy_ones(real_data, cause):
    cv = constant_velocity(jaxeval.prepare("eth_ucy", real_data / "eth_ucy"))
    noisy = cv.path + np.random.default_rng(0).normal(0, 2, cv.path.shape)
    for name in ("biwi_eth", "biwi_hotel", "crowds_zara01"):
        for others in (cv.path, noisy):
            positions = np.where((cv.recording == name)[:, None, None, None], MISTAKES[cause](cv), others)
            with pytest.raises(InputError, match=f"of scene {name} .*{cause}"):
                MatchedPredictions(cv.given(positions), cv.data)


@pytest.mark.parametrize("cause", ["relative to the agent", "rotated", "swapped"])
def test_a_test_split_of_one_agent_is_enough(real_data, cause):
    cv = constant_velocity(jaxeval.prepare("av2", real_data / "av2/test"))
    with pytest.raises(InputError, match=cause):
        MatchedPredictions(cv.given(MISTAKES[cause](cv)), cv.data)


@pytest.mark.parametrize(
    ("offset", "narrow", "kind"),
    [
        (UTM, lambda a: a.astype(np.float32), "float32"),
        (UTM, lambda a: a.astype(np.float32).astype(float), "float32"),
        (UTM, lambda a: a.astype(np.float32).astype(str).astype(float), "float32"),
        (UTM, lambda a: a.astype(np.float32).astype(float).round(3), "float32"),
        ((4e6, 2e6), lambda a: a.astype(np.float32).astype(str).astype(float), "float32"),
        ((900, 300), lambda a: a.astype(np.float16), "float16"),
        ((900, 300), lambda a: a.astype(np.float16).astype(np.float32), "float16"),
        ((9, -4), lambda a: jnp.asarray(a, jnp.bfloat16), "bfloat16"),
        ((9, -4), lambda a: a.astype(int), "whole numbers"),
        ((9, -4), np.rint, "whole numbers"),
        (UTM, lambda a: a.round(2), None),
        ((30e3, -50e3), lambda a: a.astype(np.float32), None),
        ((5, -4), lambda a: a.astype(np.float16), None),
    ],
)
def test_a_type_must_hold_the_coordinates(offset, narrow, kind):
    cv = constant_velocity(walkers(3, offset))
    if kind is None:
        MatchedPredictions(cv.given(narrow(cv.path)), cv.data)
    else:
        with pytest.raises(InputError, match=f" {kind} .*cannot hold these coordinates"):
            MatchedPredictions(cv.given(narrow(cv.path)), cv.data)


@pytest.mark.parametrize(("unit", "stride"), [("m", 1), ("px", 7.3)])
def test_whole_numbers_suit_pixels_and_data_on_a_grid(unit, stride):
    rows = np.array([(f, agent, 300 + stride * f, 40 * agent) for agent in (1, 2) for f in range(6)])
    cv = constant_velocity(jaxeval.prepare("tracks", rows, dt=1, obs_len=2, pred_len=3, unit=unit))
    report = jaxeval.evaluate(cv.given(np.rint(cv.path).astype(int)), cv.data)
    assert report.rows["all"].metrics["ADE"] < 0.5


def test_headings_in_degrees_are_told_from_unwrapped_radians(cv):
    radians = np.broadcast_to(cv.heading[:, None, None], cv.path.shape[:3])
    noise = np.random.default_rng(0).normal(0, 2, radians.shape)
    for headings in (radians, radians + 4 * np.pi, radians + noise):
        MatchedPredictions(cv.given(cv.path, headings=headings), cv.data)
    for headings in (radians, radians % (2 * np.pi), radians + noise):
        with pytest.raises(InputError, match="probably in degrees"):
            MatchedPredictions(cv.given(cv.path, headings=np.rad2deg(headings)), cv.data)


def test_the_flag_scores_a_table_as_it_is(tmp_path, capsys):
    tracks = write(tmp_path / "t.csv", as_text([(f, 1, 20 + 0.53 * f, 7.1) for f in range(4)]))
    local = write(tmp_path / "p.csv", as_text([(1, 1, t, 0.53 * t, 0) for t in (1, 2)], "frame,id,step,x,y"))
    command = (
        f"score --dataset=tracks --data={tracks} --dt=0.4 --obs_len=2 --pred_len=2 --predictions={local}"
    )
    assert "in a local frame" in refusal(*command.split())
    main([*command.split(), "--as_given"])
    assert f"{np.hypot(20.53, 7.1):.3f}" in capsys.readouterr().out


def test_predictions_take_any_librarys_arrays(tmp_path):
    torch = pytest.importorskip("torch")
    cv = constant_velocity(walkers(3))
    given = cv.given(torch.tensor(cv.path, requires_grad=True), probs=torch.ones(6, 1, dtype=torch.bfloat16))
    given = dataclasses.replace(
        given, agent_id=given.agent_id.tolist(), scales=jnp.ones(cv.path.shape, jnp.bfloat16)
    )
    jaxeval.write_predictions(tmp_path / "p.npz", given)
    found = jaxeval.read_predictions(tmp_path / "p.npz", cv.data)
    np.testing.assert_equal(found.per_mode(), {"positions": cv.path, "probs": 1, "scales": 1})


@pytest.mark.parametrize(
    ("field", "shape", "value", "fault"),
    [("scales", (3, 7, 2), -1.0, "scales that are negative"), ("mode_valid", (1,), True, "mode_valid")],
)
def test_a_predictors_scales_and_mask_are_checked_too(field, shape, value, fault):
    def predictor(observed, steps, key):
        agents = observed.valid.shape[:2]
        return jaxeval.Forecast(jnp.zeros((*agents, 3, steps, 2)), **{field: jnp.full(agents + shape, value)})

    with pytest.raises(InputError, match=fault):
        jaxeval.evaluate(predictor, walkers(4))
