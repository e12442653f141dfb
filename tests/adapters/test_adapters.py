import jax
import numpy as np
import pytest

import jaxeval
from tests.reference import random_case

PROTOCOL, CASE = jaxeval.protocol("av2"), random_case(modes=6)
# These libraries' own use of deprecated JAX names is theirs to mend.
pytestmark = pytest.mark.filterwarnings(r"ignore::DeprecationWarning:(grain|flax|clu|etils)\..*")


def test_clu_collection():
    metrics = pytest.importorskip("clu.metrics")
    from jaxeval.adapters.clu import metric

    collection = metrics.Collection.create(
        loss=metrics.Average.from_output("loss"),
        forecast=metric(PROTOCOL, modes=6, steps=7),
        fde=metric(PROTOCOL, modes=6, steps=7, key="minFDE_6"),
    )
    step = jax.jit(lambda state, case: state.merge(collection.single_from_model_output(loss=1.0, **case)))
    result, expected = step(step(collection.empty(), CASE), CASE).compute(), PROTOCOL.tally(**CASE).compute()
    assert result["forecast"] == pytest.approx(expected)
    assert result["fde"] == pytest.approx(expected["minFDE_6"])
    with pytest.raises(ValueError, match="no valid"):
        collection.single_from_model_output(loss=1.0, pred=CASE["pred"], target=CASE["target"])


@pytest.mark.may_skip  # flax.nnx does not import on every JAX line
def test_nnx_multi_metric():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    from jaxeval.adapters.nnx import TallyMetric

    metrics = nnx.MultiMetric(
        loss=nnx.metrics.Average("loss"), forecast=TallyMetric(PROTOCOL, modes=6, steps=7)
    )
    step = nnx.jit(lambda metrics, case: metrics.update(loss=1.0, **case))
    step(metrics, CASE)
    step(metrics, CASE)
    assert metrics.compute()["forecast"] == pytest.approx(PROTOCOL.tally(**CASE).compute())
    assert metrics.forecast.tally.scalars()["agents"] == 2 * CASE["valid"].any(axis=-1).sum()
    metrics.reset()
    assert metrics.forecast.tally.scalars()["agents"] == 0


def test_prepared_data_is_a_grain_source():
    grain = pytest.importorskip("grain")
    data, protocol = jaxeval.prepare("simulated", frames=80), jaxeval.protocol("eth_ucy")
    tally = protocol.empty(modes=1, steps=12)
    for batch in grain.MapDataset.source(data).shuffle(seed=0).batch(len(data) // 2 + 1):
        pred = jaxeval.baselines.constant_velocity(batch["observed"], 12)[:, :, np.newaxis]
        tally = tally.merge(
            protocol.tally(pred, batch["target"], batch["valid"], last_position=batch["last_position"])
        )
    assert tally.compute() == pytest.approx(jaxeval.evaluate("constant_velocity", data).rows["all"].metrics)
