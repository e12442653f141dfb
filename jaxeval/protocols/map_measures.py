"""The metrics that read the map."""

import jax.numpy as jnp

from jaxeval.metrics.masked import Masked
from jaxeval.protocols.measures import measure, template
from jaxeval.protocols.selection import Top


@measure(
    template(
        "off_road_rate", "", "share of all the agent's modes with a point outside the drivable polygons"
    ),
    template("truth_off_road_rate", "", "1 if the true path has a point outside the drivable polygons"),
    needs="drivable",
)
def off_road(top: Top) -> tuple[Masked, ...]:
    errors, inputs = top.errors, top.errors.inputs
    assert inputs.drivable is not None
    exists = jnp.broadcast_to(errors.counted, inputs.pred.shape[:-2])
    forecast = inputs.scenes.off_road(inputs.pred, inputs.drivable, errors.valid, exists)
    truth = inputs.scenes.off_road(inputs.target[..., None, :, :], inputs.drivable, errors.valid, None)
    return errors.marked(forecast.mean_over(-1)), truth.mean_over(-1)
