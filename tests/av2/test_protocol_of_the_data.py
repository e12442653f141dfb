"""Prepared data remembers the protocol that it is for, so that a training loop scores the right agents."""

import jax
import pytest

import jaxeval
from jaxeval.cli.main import main


def training_loop(data):
    protocol = jaxeval.protocol("av2_multi_agent")

    @jax.jit
    def step(tally, observed, target, valid):
        pred = jaxeval.baselines.constant_velocity(observed, 60)[:, :, None]
        return tally.merge(protocol.tally(pred, target, valid))

    tally = protocol.empty(modes=1, steps=60)
    for batch in data.batches(8, one_shape=True):
        tally = step(tally, batch.observed, batch.target, batch.valid)
    return tally.scalars()


@pytest.mark.parametrize("prepared_for", ["av2_multi_agent", "av2"])
def test_the_loop_scores_every_agent_of_a_world(real_data, tmp_path, prepared_for):
    main(
        [
            "prepare",
            "--dataset=av2",
            f"--data={real_data}/av2/val",
            f"--protocol={prepared_for}",
            f"--out={tmp_path}",
        ]
    )
    data = jaxeval.load(tmp_path)
    assert data.info.protocol == prepared_for
    found = training_loop(
        data if prepared_for == "av2_multi_agent" else data.select(protocol="av2_multi_agent")
    )
    assert (found["agents"], found["avgMinFDE_6"]) == (31, pytest.approx(5.359, abs=1e-3))
    assert data.select(protocol="av2").agent_count == 7
