"""Eager batches of changing size share a few compiled programs, and score as they would unpadded."""

import jax
import numpy as np
import pytest

import jaxeval
from jaxeval.protocols import ragged
from tests.reference import random_case


@pytest.fixture
def compiles(caplog):
    with jax.log_compiles():
        yield lambda: sum(record.getMessage().startswith("Compiling") for record in caplog.records)


def same(tally):
    return pytest.approx(tally.scalars(), rel=2e-6, nan_ok=True)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_two_hundred_agent_counts_compile_at_most_six_times(library, compiles):
    convert = np.asarray if library == "numpy" else pytest.importorskip("torch").from_numpy
    protocol = jaxeval.protocol("unitraj").replace(name=library)
    case = {name: array[:, 0] for name, array in random_case(1000, 1, 3, 4).items()}
    case["scene"] = np.arange(1000) // 7
    counts = np.random.default_rng(0).choice(np.arange(50, 1001), 200, replace=False)
    total = protocol.empty(modes=3, steps=4)
    for count in counts:
        total = total.merge(protocol.tally(**{name: convert(array[:count]) for name, array in case.items()}))
    assert 0 < compiles() <= 6
    agents = np.concatenate([np.arange(count) for count in counts])
    whole = {name: array[agents] for name, array in case.items()}
    whole["scene"] += 1000 * np.repeat(np.arange(200), counts)
    assert total.scalars() == same(jax.jit(protocol.tally)(**whole))


@pytest.mark.parametrize("name", ["av2_multi_agent", "trajnetpp"])
def test_padded_batches_share_a_program_too(name, compiles):
    protocol = jaxeval.protocol(name).by(kind="ab")
    for scenes, agents in ((2, 3), (7, 5), (5, 2), (3, 8)):
        case = random_case(scenes, agents, 6, 4)
        case |= {"target_valid": case["valid"], "groups": np.ones((scenes, agents), int)}
        del case["mode_valid" if name == "trajnetpp" else "valid"]
        if protocol.joint:
            case |= {name: case[name][:, 0] for name in ("probs", "mode_valid")}
        else:
            del case["probs"]
        tally = protocol.tally(**case)
    assert 0 < compiles() <= 2
    assert tally.scalars() == same(jax.jit(protocol.tally)(**case))


def test_a_shape_that_keeps_coming_is_not_copied():
    protocol, pred = jaxeval.protocol("av2").replace(name="steady"), np.zeros((9, 1, 3, 2), np.float32)

    def is_copied(agents):
        inputs = ragged.Inputs(pred[:agents], pred[:agents, 0], None)
        return ragged.in_common_shape(protocol, inputs, {})[0] is not inputs

    copies = [is_copied(agents) for agents in (9, *[5] * ragged.STEADY_CALLS, 9, 5, 4)]
    assert copies == [False, *[True] * (ragged.STEADY_CALLS - 1), False, False, False, True]
