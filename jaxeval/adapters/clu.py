"""A protocol as a `clu.metrics.Metric`."""

from jaxeval.adapters import tally_outputs
from jaxeval.errors import require
from jaxeval.protocols.protocol import Protocol
from jaxeval.protocols.tally import Tally


def metric(protocol: Protocol, *, modes: int, steps: int, key: str | None = None) -> type:
    """A metric class for a `clu.metrics.Collection`.

    It reads the model outputs named as the arguments of `Protocol.tally`. Its `compute` runs on the host,
    and gives the mean under `key`, or all the means if there is no key.
    """
    metrics, struct = (require(name, extra="adapters") for name in ("clu.metrics", "flax.struct"))

    @struct.dataclass
    class TallyMetric(metrics.Metric):  # type: ignore[name-defined]
        tally: Tally

        @classmethod
        def empty(cls) -> "TallyMetric":
            return cls(protocol.empty(modes=modes, steps=steps))

        @classmethod
        def from_model_output(cls, **outputs: object) -> "TallyMetric":
            return cls(tally_outputs(protocol, outputs))

        def merge(self, other: "TallyMetric") -> "TallyMetric":
            return type(self)(self.tally.merge(other.tally))

        def compute(self) -> float | dict[str, float]:
            return self.tally.compute() if key is None else self.tally.compute()[key]

    return TallyMetric
