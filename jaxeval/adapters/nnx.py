"""A protocol as a `flax.nnx.metrics.Metric`."""

from jaxeval.adapters import tally_outputs
from jaxeval.errors import require
from jaxeval.protocols.protocol import Protocol
from jaxeval.protocols.tally import Tally

metrics = require("flax.nnx", extra="adapters").metrics


class TallyMetric(metrics.Metric):  # type: ignore[name-defined]
    """A protocol as a metric of flax, for use alone or in an `nnx.MultiMetric`.

    Args:
        protocol: The way of scoring.
        modes: The forecasts' number of modes.
        steps: Their number of steps.
    """

    def __init__(self, protocol: Protocol, *, modes: int, steps: int) -> None:
        self.protocol, self.modes, self.steps = protocol, modes, steps
        self.state = metrics.MetricState(self._empty())

    @property
    def tally(self) -> Tally:
        """The tally of the batches so far."""
        return self.state.get_value()

    def reset(self) -> None:
        """Forgets all batches."""
        self.state.set_value(self._empty())

    def update(self, **outputs: object) -> None:
        """Adds a batch, given as the arrays of `Protocol.tally` by name. `valid` must be among them."""
        self.state.set_value(self.tally.merge(tally_outputs(self.protocol, outputs)))

    def compute(self) -> dict[str, float]:
        """Each metric's mean by its key. It runs on the host."""
        return self.tally.compute()

    def _empty(self) -> Tally:
        return self.protocol.empty(modes=self.modes, steps=self.steps)
