"""Scenes of a few walkers, as PyTorch's loaders and Lightning take them."""

import lightning
import numpy as np
import torch

import jaxeval
from jaxeval.adapters.torchmetrics import TallyMetric, collection

SIZES = {"modes": 3, "steps": 5}
PROTOCOL = jaxeval.protocol("eth_ucy").with_metrics("collision_rate")


def scenes(count, seed=0):
    random = np.random.default_rng(seed)
    for agents in random.integers(1, 5, count):
        target = random.normal(size=(agents, 5, 2)).astype(np.float32)
        valid = random.random((agents, 5)) < 0.8
        valid[:, -1] = True
        pred = target[:, None] + random.normal(size=(agents, 3, 5, 2)).astype(np.float32)
        yield {
            "pred": torch.from_numpy(pred),
            "target": torch.from_numpy(target),
            "valid": torch.from_numpy(valid),
        }


def packed(items):
    sizes = torch.tensor([len(item["pred"]) for item in items])
    arrays = {name: torch.cat([item[name] for item in items]) for name in items[0]}
    return arrays | {"scene": torch.arange(len(items)).repeat_interleave(sizes)}


def padded(items):
    return {
        name: torch.nn.utils.rnn.pad_sequence([item[name] for item in items], batch_first=True)
        for name in items[0]
    }


def expected(items):
    """By a float64 loop."""
    errors = []
    for item in items:
        distance = np.linalg.norm(item["pred"].double().numpy() - item["target"].numpy()[:, None], axis=-1)
        errors.append(
            np.array(
                [
                    own[:, valid].mean(axis=1)
                    for own, valid in zip(distance, item["valid"].numpy(), strict=True)
                ]
            )
        )
    every = np.concatenate(errors)
    joint = np.mean([scene.mean(axis=0).min() for scene in errors])
    return {
        "minADE_3": every.min(axis=1).mean(),
        "JADE_3": joint,
        "scenes": len(errors),
        "agents": len(every),
    }


def numbers(metric):
    row = metric.report().rows["all"]
    return {"scenes": row.scenes, "agents": row.agents} | {
        key: row.metrics[key] for key in ("minADE_3", "JADE_3")
    }


class Forecaster(lightning.LightningModule):
    """Logs in both ways, and keeps what each validation gave."""

    def __init__(self):
        super().__init__()
        self.weight, self.logged = torch.nn.Parameter(torch.zeros(())), []
        self.validation = collection(PROTOCOL, **SIZES, keys=["minADE_3", "JADE_3", "scenes", "agents"])
        self.training_error = TallyMetric(PROTOCOL, **SIZES, key="minADE_3")

    def training_step(self, batch):
        pred = batch["pred"] + 0 * self.weight
        self.training_error(**batch | {"pred": pred})
        self.log("train", self.training_error, on_step=True, on_epoch=True, batch_size=1)
        return pred.sum()

    def validation_step(self, batch):
        self.validation.update(**batch)
        self.log_dict(self.validation, batch_size=1)

    def on_validation_end(self):
        self.logged.append({key: float(self.trainer.callback_metrics[key]) for key in self.validation})

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def trainer(**options):
    quiet = dict.fromkeys(
        ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False
    )
    return lightning.Trainer(accelerator="cpu", num_sanity_val_steps=0, **quiet | options)


def loader(items, collate=packed, **options):
    return torch.utils.data.DataLoader(items, batch_size=2, collate_fn=collate, **options)
