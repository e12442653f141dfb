"""A protocol as a `torchmetrics.Metric`, for PyTorch and Lightning, in one process or under DDP."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from jaxeval.adapters import tally_arguments
from jaxeval.adapters.shares import UNKNOWN, Ends, Share, Shares
from jaxeval.arrays import to_numpy
from jaxeval.errors import InputError, require
from jaxeval.metrics.inputs import check_shape, checked_paths
from jaxeval.protocols.measures import compares_agents
from jaxeval.protocols.protocol import Protocol
from jaxeval.protocols.protocol import protocol as named_protocol
from jaxeval.protocols.tally import Tally
from jaxeval.results.report import ALL, Report

if TYPE_CHECKING:
    from torch import Tensor
    from torchmetrics import MetricCollection

torchmetrics, torch = (require(name, extra="torchmetrics") for name in ("torchmetrics", "torch"))


class TallyMetric(torchmetrics.Metric):  # type: ignore[name-defined]
    """A protocol as a `torchmetrics.Metric`. It computes a dict of all the means, or the one under `key`.

    Args:
        protocol: A protocol, or its name.
        modes: The forecasts' number of modes.
        steps: Their number of steps.
        key: Any name in `Tally.scalars`, such as "minFDE_6" or "agents".
        **options: The options of every `torchmetrics.Metric`, such as `process_group`.
    """

    is_differentiable = False
    full_state_update = False

    def __init__(
        self, protocol: Protocol | str, *, modes: int, steps: int, key: str | None = None, **options: object
    ) -> None:
        super().__init__(**options)
        self.protocol = named_protocol(protocol) if isinstance(protocol, str) else protocol
        self.key, self._shares = key, Shares(self.protocol, modes, steps)
        empty = self._shares.empty()
        layout, keys = empty.earlier.layout, empty.earlier.scalars()
        if key is not None and key not in keys and key not in (column.key for column in layout.columns):
            raise InputError(f"protocol {self.protocol.name} has no {key!r}: choose from {', '.join(keys)}")
        # Collections share states that have one name and look alike, and checkpoints restore by name.
        self._state_name = "tally_" + xxhash.xxh3_64_hexdigest(
            repr((layout.describe(), layout.counters)).encode()
        )
        merge = functools.partial(_merged, self._shares)
        self.add_state(self._state_name, torch.from_numpy(self._shares.to_row(empty)), dist_reduce_fx=merge)

    def update(self, pred: ArrayLike, target: ArrayLike, valid: ArrayLike | None, **outputs: Any) -> None:
        """Adds a batch, with the arguments of `Protocol.tally`. Other names are ignored.

        Args:
            pred: `[S, A, K, T, 2]` for padded scenes, `[N, K, T, 2]` with `scene`, or `[S, K, T, 2]` for one
                agent in each scene.
            target: Shaped as `pred` without the modes.
            valid: Shaped as `target` without the coordinates. It is required, though it may be None.
            **outputs: The other arrays of `Protocol.tally`. Also `mask`, which is False along the first axis
                for what must not count, and `index`, each scene's number in the data set. Under DDP that
                shows which scenes a sampler has repeated, where their truth would not.
        """
        arguments = tally_arguments({"pred": pred, "target": target, "valid": valid, **outputs})
        pred, target, valid = checked_paths(
            arguments["pred"], arguments["target"], arguments["valid"], modes=True, agents=True
        )
        arguments |= {"pred": pred, "target": target, "valid": valid}
        if pred.ndim == 4 and arguments.get("scene") is None:
            self._check_that_agents_stand_alone(pred.shape)
            arguments["scene"] = np.arange(len(pred))
        if len(pred) == 0:
            return
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            share = self._with_last_scene_apart(arguments, outputs.get("index"))
        else:
            share = Share(Ends(rank=0), self._tally(arguments), self._shares.empty().latest)
        row = self._shares.to_row(self._share().followed_by(share))
        setattr(self, self._state_name, torch.from_numpy(row).to(self.device))

    def compute(self) -> "Tensor | dict[str, Tensor]":
        """The means over all processes, each of which must call it. Slices are named "slicing/label/key"."""
        tally, as_tensor = (
            self._share().total(),
            functools.partial(torch.tensor, dtype=torch.float32, device=self.device),
        )
        if self.key is not None:
            return as_tensor(tally.scalars().get(self.key, np.nan))
        return {key: as_tensor(value) for key, value in _means(tally).items()}

    def report(self) -> Report:
        """The means with their counts, units and signature. Like `compute`, every process must call it."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            return self._share().total().report()

    def _share(self) -> Share:
        return self._shares.from_row(to_numpy(getattr(self, self._state_name)))

    def _tally(self, arguments: Mapping[str, Any]) -> Tally:
        modes, steps = self._shares.modes, self._shares.steps
        if (shape := arguments["pred"].shape)[-3:-1] != (modes, steps):
            raise InputError(
                f"pred has shape {shape}, but the metric was made for {modes} modes of {steps} steps"
            )
        return self.protocol.tally(**arguments)

    def _with_last_scene_apart(self, arguments: Mapping[str, Any], index: ArrayLike | None) -> Share:
        target, scene = np.asarray(arguments["target"]), arguments.get("scene")
        valid = (
            np.ones(target.shape[:-1], bool)
            if arguments["valid"] is None
            else np.asarray(arguments["valid"], bool)
        )
        scene = np.arange(len(target)) if scene is None else to_numpy(scene)
        check_shape("scene", scene, target.shape[:1], "one number for each agent")
        in_first, in_last = (
            valid & (scene == scene[end]).reshape(-1, *[1] * (valid.ndim - 1)) for end in (0, -1)
        )
        if index is None:
            ends = _identity(target[in_first].tobytes()), _identity(target[in_last].tobytes())
        else:
            names = to_numpy(index)
            ends = _identity(str(names[0]).encode()), _identity(str(names[-1]).encode())
        earlier, latest = (self._tally({**arguments, "valid": part}) for part in (valid & ~in_last, in_last))
        return Share(Ends(torch.distributed.get_rank(), *ends), earlier, latest)

    def _check_that_agents_stand_alone(self, shape: tuple[int, ...]) -> None:
        columns, rules = self._shares.empty().earlier.layout.columns, self.protocol
        if any(c.over == "scenes" for c in columns) or compares_agents(rules):
            raise InputError(
                f"pred has shape {shape}, but protocol {rules.name} scores a scene's agents together: give "
                "each agent's scene as scene=, or pad pred to [scenes, agents, modes, steps, 2]"
            )


def collection(
    protocol: Protocol | str,
    *,
    modes: int,
    steps: int,
    keys: Sequence[str] | None = None,
    prefix: str | None = None,
    **options: Any,
) -> "MetricCollection":
    """A `TallyMetric` for each of `keys`, or for each mean, as Lightning's `log_dict` takes them.

    The collection's `update` scores a batch once for all of them.
    """
    make = functools.partial(TallyMetric, protocol, modes=modes, steps=steps, **options)
    # The name of a module cannot hold a dot, which a slice's label may.
    metrics = {key.replace(".", "_"): make(key=key) for key in keys or _means(make()._share().total())}
    return torchmetrics.MetricCollection(metrics, prefix=prefix, compute_groups=[list(metrics)])


def _means(tally: Tally) -> dict[str, float]:
    return {
        key if name == ALL else f"{name}/{key}": value
        for name, row in tally.report().rows.items()
        for key, value in row.metrics.items()
    }


def _identity(content: bytes) -> int:
    return xxhash.xxh3_64_intdigest(content) >> 1 if content else UNKNOWN


def _merged(shares: Shares, rows: "Tensor") -> "Tensor":
    merged = shares.merge([shares.from_row(row) for row in to_numpy(rows)])
    return torch.from_numpy(shares.to_row(merged)).to(rows.device)
