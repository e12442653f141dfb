"""One of two processes: `python on_two_ranks.py FOLDER RANK`, with the variables that torchrun would set."""

import json
import sys
import warnings
from pathlib import Path

import torch
from torch.utils.data import DistributedSampler

from jaxeval.adapters.torchmetrics import TallyMetric
from tests.adapters.pytorch.walkers import (
    PROTOCOL,
    SIZES,
    Forecaster,
    loader,
    numbers,
    packed,
    padded,
    scenes,
    trainer,
)


def scored(batches, call="update"):
    metric = TallyMetric(PROTOCOL, **SIZES)
    for batch in batches:
        getattr(metric, call)(**batch)
    return numbers(metric) | {"minADE_3": float(metric.compute()["minADE_3"])}


def sampled(items, collate=packed, **options):
    return loader(items, collate, sampler=DistributedSampler(items, **options))


def main(folder, rank):
    torch.distributed.init_process_group(
        "gloo", init_method=(folder / "meeting").as_uri(), rank=rank, world_size=2
    )
    items = list(scenes(7))

    results = {
        "uneven": scored(loader(items[:5] if rank else items[5:])),
        "first has none": scored(loader(items if rank else [])),
        "second has none": scored(loader([] if rank else items, padded)),
        "repeated": scored(sampled(items, shuffle=False)),
        "repeated, shuffled and padded": scored(sampled(items, padded)),
        "repeated, by forward": scored(sampled(items), "forward"),
        "even": scored(sampled(items[:6])),
    }
    alike = [items[0] | {"pred": items[0]["pred"] + number} for number in range(7)]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results["alike"] = scored(sampled(alike)) | {
            "warned": any("same truth" in str(w.message) for w in caught)
        }
    indexed = [
        item | {"index": torch.full((len(item["pred"]),), number)} for number, item in enumerate(alike)
    ]
    results["alike, indexed"] = scored(sampled(indexed))

    model = Forecaster()
    trainer(strategy="ddp", devices=2, max_epochs=2).fit(model, loader(items), loader(items))
    results["lightning"] = model.logged
    (folder / f"{rank}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
