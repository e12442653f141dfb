"""One update of the torchmetrics adapter beside a class for each metric, as PyTorch models have them."""

import functools
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

import jaxeval
from benchmarks.harness import Case, Settings
from benchmarks.peers import random_inputs

if TYPE_CHECKING:
    from torch import Tensor
    from torchmetrics import MetricCollection

PEER = "a torch class for each metric"
_MODES, _STEPS = 6, 60
# Agents in each batch in turn: a focal agent for each scene, and every agent of ragged scenes.
_BATCHES = {"32 agents": [32], "1,024 agents": [1024], "50 to 1,000 agents": list(range(50, 1001, 95))}


def cases(settings: Settings) -> Iterator[Case]:
    if "small" in settings.sizes and importlib.util.find_spec("torchmetrics"):
        for label, counts in _BATCHES.items():
            yield _case(label, counts)


def _case(label: str, counts: list[int]) -> Case:
    import torch

    from jaxeval.adapters.torchmetrics import collection

    pred, target, valid = random_inputs((max(counts),), _MODES, _STEPS)
    probs = np.random.default_rng(1).dirichlet(np.ones(_MODES), len(pred)).astype(np.float32)
    arrays = {"pred": pred, "target": target, "valid": valid, "probs": probs}
    batches = [{name: torch.from_numpy(array[:count]) for name, array in arrays.items()} for count in counts]
    theirs = _torch_classes()
    ours = collection(jaxeval.protocol("av2"), modes=_MODES, steps=_STEPS, keys=list(theirs))

    def update(metrics: "MetricCollection") -> _Means:
        for batch in batches:
            metrics.update(**batch)
        return _Means(metrics)

    name = f"torchmetrics update, {len(theirs)} metrics, {label}, K={_MODES} T={_STEPS}"
    sides = [functools.partial(update, metrics) for metrics in (ours, theirs)]
    return Case(name, "small", "eager", sides[0], {PEER: sides[1]}, {PEER: 1})


class _Means:
    """Keeps `compute` out of the time of an update."""

    def __init__(self, metrics: "MetricCollection") -> None:
        self._metrics = metrics

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        return np.array([float(value) for _, value in sorted(self._metrics.compute().items())])


def _torch_classes() -> "MetricCollection":
    """Each takes its own top k, measures what it needs, and keeps a sum and a count."""
    import torch
    import torchmetrics

    def ade(pred: "Tensor", target: "Tensor", valid: "Tensor", probs: "Tensor") -> "Tensor":
        distance = (pred - target[:, None]).norm(dim=-1)
        return ((distance * valid[:, None]).sum(-1) / valid.sum(-1, keepdim=True)).amin(-1)

    def best_end(pred: "Tensor", target: "Tensor", valid: "Tensor") -> "tuple[Tensor, Tensor]":
        agent, last = torch.arange(len(pred)), (valid * torch.arange(valid.shape[1])).argmax(-1)
        return (pred[agent, :, last] - target[agent, last][:, None]).norm(dim=-1).min(-1)

    def fde(pred: "Tensor", target: "Tensor", valid: "Tensor", probs: "Tensor") -> "Tensor":
        return best_end(pred, target, valid)[0]

    def brier_fde(pred: "Tensor", target: "Tensor", valid: "Tensor", probs: "Tensor") -> "Tensor":
        error, mode = best_end(pred, target, valid)
        return error + (1 - probs.gather(1, mode[:, None])[:, 0]) ** 2

    class MeanOfTopK(torchmetrics.Metric):
        def __init__(self, error: Callable[..., "Tensor"], k: int) -> None:
            super().__init__()
            self.error, self.k = error, k
            self.add_state("total", torch.zeros(()), dist_reduce_fx="sum")
            self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

        def update(self, pred: "Tensor", target: "Tensor", valid: "Tensor", probs: "Tensor") -> None:
            if self.k < _MODES:
                probs, modes = probs.topk(self.k)
                pred = pred[torch.arange(len(pred))[:, None], modes]
            self.total += self.error(pred, target, valid, probs).sum()
            self.count += len(pred)

        def compute(self) -> "Tensor":
            return self.total / self.count

    errors = {"minADE": ade, "minFDE": fde, "MR": lambda *arrays: fde(*arrays) > 2}
    metrics = {f"{name}_{k}": MeanOfTopK(errors[name], k) for name, k in itertools.product(errors, (1, 6))}
    metrics["brier-minFDE_6"] = MeanOfTopK(brier_fde, 6)
    return torchmetrics.MetricCollection(metrics, compute_groups=False)
