"""DeMo for driving: the paper's size, its inputs and its blocks."""

import json
import math

import numpy as np
import pytest

pytest.importorskip("equinox")
pytest.importorskip("optax")

import jax

import jaxeval
from benchmarks.models import saved
from benchmarks.models.demo.road_inputs import road_inputs
from benchmarks.models.demo.settings import DeMoSettings
from benchmarks.models.layers import NO_DROPOUT, PUBLISHED, Attention, Dropout
from benchmarks.models.mixers import Mamba
from benchmarks.models.reference import Examples
from benchmarks.training import driving, presets


def paper_settings(*, multi_agent=False, **changes):
    size = presets.DRIVING["paper"].settings
    return driving.BENCHMARKS["av2"].settings(size, multi_agent=multi_agent) | changes


def test_the_paper_size_has_the_papers_parameters():
    def count(*parts):
        return sum(leaf.size for leaf in jax.tree.leaves(parts))

    model = saved.build("demo", paper_settings(), np.random.default_rng(0))
    assert count(model) == 5_902_448
    assert (count(model.encoder), count(model.others_head)) == (1_484_864 + 198_528, 63_864)
    assert count(model.states, model.state_head) == 749_506
    assert count(model.modes, model.mode_head, model.mode_scale, model.mode_logit) == 1_326_449


def test_the_inputs_are_those_of_the_authors_loader(real_data):
    expected = json.loads((real_data / "av2/expected_demo_inputs.json").read_text())["scenarios"]
    inputs_of = jax.jit(lambda seen: road_inputs(seen, seen.predict_slots, DeMoSettings(**paper_settings())))
    for split in ("val", "test"):
        (batch,) = jaxeval.prepare("av2", real_data / "av2" / split, maps=True).batches(7, one_shape=True)
        inputs, road_map = jax.device_get(inputs_of(batch.observed)), batch.observed.map
        for scene in np.flatnonzero(batch.index >= 0):
            wanted = expected.pop(batch.recording[scene], None)
            if wanted is None:
                continue
            agents, lanes = (
                type(tokens)(*(array[scene][tokens.present[scene]] for array in tokens))
                for tokens in (inputs.agents, inputs.lanes)
            )
            assert np.bincount(agents.kind, minlength=4).tolist() == wanted["agent_type_counts"]
            points = (lanes.features[..., :2] + lanes.position[:, None])[lanes.features[..., 2] == 1]
            counts = (len(agents.kind), len(lanes.kind), len(points))
            assert counts == (wanted["agents"], wanted["lanes"], wanted["valid_lane_points"])
            for found, name in [(points, "lane_positions_sum"), (lanes.position, "lane_centers_sum")]:
                np.testing.assert_allclose(found.sum(0, np.float64), wanted[name], atol=1e-3 * len(found))
            stored = (array[scene, lanes.slots] for array in (road_map.width, road_map.is_intersection))
            attributes = np.stack([lanes.kind, *stored], axis=1)
            np.testing.assert_allclose(attributes.sum(axis=0), wanted["lane_attr_sum"], atol=1e-2)
            first, first_wanted = lanes.slots.argmin(), wanted["first_lane"]
            np.testing.assert_allclose(lanes.position[first], first_wanted["center"], atol=1e-3)
            np.testing.assert_allclose(attributes[first], first_wanted["attr"], atol=1e-3)
            assert abs(np.angle(np.exp(1j * (lanes.angle[first] - first_wanted["angle"])))) < 2e-3
    assert not expected


def shaken(layer):
    """In float64, and with no weight left at 0 or 1."""
    random = np.random.default_rng(1)
    return jax.tree.map(lambda leaf: np.asarray(leaf) + random.normal(0, 0.2, leaf.shape), layer)


def linear(layer, x):
    return x @ layer.weight + (0 if layer.bias is None else layer.bias)


def test_the_published_attention_matches_a_plain_loop():
    def layer_norm(norm, x):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * norm.gain + norm.bias

    random = np.random.default_rng(0)
    block = shaken(Attention(6, 2, random, PUBLISHED))
    x, memory, valid = (
        random.normal(size=(4, 3, 6)),
        random.normal(size=(2, 5, 6)),
        random.random((2, 5)) < 0.7,
    )
    expected = np.zeros_like(x)
    for row, place in np.ndindex(4, 3):
        tokens = np.array([layer_norm(block.norm, token) for token in memory[row // 2][valid[row // 2]]])
        query = linear(block.query, layer_norm(block.norm, x[row, place]))
        mixed = np.zeros(6)
        for head in (np.s_[:3], np.s_[3:]):
            weights = np.exp(linear(block.key, tokens)[:, head] @ query[head] / np.sqrt(3))
            mixed[head] = weights @ linear(block.value, tokens)[:, head] / weights.sum()
        y = x[row, place] + linear(block.output, mixed)
        first, second = block.feed_forward.layers
        hidden = linear(first, layer_norm(block.feed_forward_norm, y))
        expected[row, place] = y + linear(
            second, np.array([h * (1 + math.erf(h / 2**0.5)) / 2 for h in hidden])
        )
    np.testing.assert_allclose(jax.jit(Attention.__call__)(block, x, memory, valid), expected, atol=2e-5)


def test_the_published_mamba_matches_a_plain_loop():
    def silu(x):
        return x / (1 + np.exp(-x))

    def one_way(direction, inner):
        state, outputs = np.zeros((16, 6)), []
        for t in range(len(inner)):
            u = silu(
                direction.bias + sum(direction.taps[lag] * inner[t - lag] for lag in range(min(t + 1, 4)))
            )
            low_rank, b, c = np.split(linear(direction.selection, u), [1, 17])
            delta = np.log1p(np.exp(linear(direction.delta, low_rank)))
            state = np.exp(-delta * np.exp(direction.log_decay)) * state + np.outer(b, delta * u)
            outputs.append(c @ state + direction.skip * u)
        return np.array(outputs)

    random = np.random.default_rng(0)
    layer, x = shaken(Mamba(3, random, PUBLISHED)), random.normal(size=(14, 3))
    normal = layer.norm.gain * x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5)
    inner = linear(layer.input, normal)
    mixed = one_way(layer.forward, inner) + one_way(layer.backward, inner[::-1])[::-1]
    expected = x + linear(layer.output, mixed * silu(linear(layer.gate, normal)))
    np.testing.assert_allclose(jax.jit(Mamba.__call__)(layer, x), expected, atol=1e-4)


def test_dropout_keeps_the_mean_and_draws_each_mask_anew():
    @jax.jit
    def dropped(x):
        dropout = Dropout(0.2, jax.random.key(0))
        return dropout(x), dropout(x), dropout(x, (len(x), 1))

    first, second, rows = jax.device_get(dropped(np.ones((90, 70), np.float32)))
    assert set(first.ravel()) == {0, 1.25} and first.mean() == pytest.approx(1, abs=0.02)
    assert (first != second).any() and (rows == rows[:, :1]).all()


def tiny(multi_agent):
    depths = dict.fromkeys(["depth", "history_depth", "scene_depth", "state_depth"], 1)
    sizes = {"obs_len": 5, "pred_len": 4, "state_queries": 2, "width": 8, "history_stride": 3, **depths}
    return saved.build("demo", paper_settings(multi_agent=multi_agent, **sizes), np.random.default_rng(0))


def scenes():
    """Two scenes of 7 slots and 9 polylines, with 3 and 2 targets. NaN lies under every mask."""
    random = np.random.default_rng(0)
    valid = np.repeat((np.arange(7) < [[6], [4]])[..., None], 5, axis=-1)
    valid[:, 1, :2] = False
    has_point = (np.arange(9) < [[8], [5]])[..., None] & (np.arange(20) < random.integers(2, 30, (2, 9, 1)))

    def masked(mask, *last):
        values = random.normal(0, 3, (*mask.shape, *last)).astype(np.float32)
        values[~mask] = np.nan
        return values

    return jaxeval.Observed(
        *(masked(valid, 2), masked(valid, 2), masked(valid), valid),
        agent_type=random.integers(7, size=(2, 7)),
        is_ego=np.arange(7) == [[3], [-1]],
        predict_slots=np.array([[0, 2, 4], [1, 0, -1]]),
        map=jaxeval.Map(masked(has_point, 2), has_point, random.integers(7, size=(2, 9))),
    )


@pytest.mark.parametrize("multi_agent", [False, True], ids=["a frame for each target", "one frame"])
def test_forecasts_turn_with_the_scene_and_heed_only_its_own_agents_and_lanes(multi_agent):
    model = tiny(multi_agent)
    compiled, observed = jax.jit(lambda model, observed: model(observed, 4)), scenes()
    asked = observed.predict_slots >= 0

    def positions(**changes):
        return np.asarray(compiled(model, observed._replace(**changes)).positions)

    expected, probs = positions(), np.asarray(compiled(model, observed).probs)
    assert expected.shape == (2, 3, 6, 4, 2) and np.isfinite(expected).all()
    assert np.array_equal(probs[:, 0], probs[:, 1]) == multi_agent

    turn = np.array([[0.6, 0.8], [-0.8, 0.6]], np.float32)
    moved = positions(
        position=observed.position @ turn + 5,
        velocity=observed.velocity @ turn,
        heading=observed.heading + np.float32(np.arctan2(0.8, 0.6)),
        map=observed.map._replace(points=observed.map.points @ turn + 5),
    )
    np.testing.assert_allclose(moved[asked], expected[asked] @ turn + 5, atol=1e-3)

    is_lane = (observed.map.type <= jaxeval.MapType.LANE_BUS)[..., None, None]
    shift = np.array([1, 0], np.float32)[:, None, None, None]  # in the first scene only
    other_lines, lanes = (
        positions(map=observed.map._replace(points=observed.map.points + shift * chosen))
        for chosen in (~is_lane, is_lane)
    )
    np.testing.assert_array_equal(other_lines, expected)
    for changed in (
        lanes,
        positions(position=observed.position + shift * (np.arange(7) == 5)[:, None, None]),
    ):
        assert np.abs(changed - expected)[0].max() > 1e-3
        np.testing.assert_array_equal(changed[1], expected[1])


def test_the_loss_is_the_eight_terms_along_the_focal_agents_axes():
    @jax.jit
    def outputs(model, examples):
        encoding = model.encoder(examples.observed, examples.chosen, NO_DROPOUT)
        others = encoding.others
        return model.loss(examples), model.heads(encoding), others.slots, model.others_head(others.tokens)

    def smooth_l1(error):
        return np.where(np.abs(error) < 1, error**2 / 2, np.abs(error) - 0.5).mean()

    def offsets(scene, agent):
        moved = (future[scene, agent] - observed.position[scene, agent, -1]) @ [1, 1j]
        turned = moved * np.exp(-1j * observed.heading[scene, focal[scene], -1])
        return np.stack([turned.real, turned.imag], axis=-1)

    random, observed, focal = np.random.default_rng(2), scenes(), np.array([2, 0])
    future, known = random.normal(0, 3, (2, 7, 4, 2)), random.random((2, 7, 4)) < 0.7
    examples = Examples(observed, focal[:, None], future[[0, 1], focal], np.ones((2, 4), bool), future, known)
    loss, heads, slots, paths = jax.device_get(outputs(tiny(False), examples))

    expected, errors = 0, []
    for scene in range(2):
        truth = offsets(scene, focal[scene])
        expected += smooth_l1(heads["state"].positions[scene, 0] - truth) / 2
        for name in ("mode", "final"):
            positions, logits, scales = (array[scene] for array in heads[name])
            ade = np.linalg.norm(positions - truth, axis=-1).mean(axis=1)
            best, log_p = ade.argmin(), logits - np.log(np.exp(logits).sum())
            error, soft = positions[best] - truth, np.exp(-ade) / np.exp(-ade).sum()
            laplace = (np.log(2 * scales[best]) + np.abs(error) / scales[best]).mean() - 0.5 * soft @ log_p
            expected += (smooth_l1(error) - 0.8 * log_p[best] - 0.2 * log_p.mean() + laplace) / 2
        for agent, path in zip(slots[scene], paths[scene], strict=True):
            moves = observed.agent_type[scene, agent] not in (
                jaxeval.AgentType.UNKNOWN,
                jaxeval.AgentType.OTHER,
            )
            if moves and agent != focal[scene] and observed.valid[scene, agent, -1]:
                errors.extend((path.reshape(4, 2) - offsets(scene, agent))[known[scene, agent]])
    assert len(errors) > 8
    assert loss == pytest.approx(expected + smooth_l1(np.array(errors)), rel=1e-5)
