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


@pytest.mark.parametrize("valid", [CASE["valid"], None], ids=["valid", "all valid"])
def test_the_mask_of_a_padded_batch_applies(valid):
    pytest.importorskip("clu.metrics")
    from jaxeval.adapters.clu import metric

    case, read = CASE | {"valid": valid}, metric(PROTOCOL, modes=6, steps=7).from_model_output
    first = PROTOCOL.tally(**jax.tree.map(lambda array: array[:1], case)).scalars()
    for call in (read, jax.jit(read)):
        assert call(**case, mask=np.array([1, 0, 0])).tally.scalars() == pytest.approx(first)
    with pytest.raises(jaxeval.InputError, match=r"mask has shape \(4,\)"):
        read(**case, mask=np.ones(4))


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
    metrics.forecast.update(**CASE, mask=np.array([1, 0, 0]))
    assert metrics.forecast.tally.scalars()["scenes"] == 1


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


def test_flax_serialises_a_tally_with_its_protocol():
    serialization = pytest.importorskip("flax.serialization")
    av2 = jaxeval.protocol("av2")
    tally = av2.tally(**random_case())
    stored = serialization.to_bytes({"step": 3, "tally": tally})
    restored = serialization.from_bytes({"step": 0, "tally": av2.empty(modes=5, steps=7)}, stored)
    assert restored["tally"].scalars() == tally.scalars()
    other = av2.replace(miss_threshold_m=1).empty(modes=5, steps=7)
    with pytest.raises(jaxeval.InputError, match="holds a tally of protocol:av2"):
        serialization.from_bytes({"step": 0, "tally": other}, stored)
