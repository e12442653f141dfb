"""What outlives the steps of a run: faults, samples and per-agent results, from every host."""

import io
from collections.abc import Sequence

import jax
import numpy as np

from jaxeval.data.scenes import Info, scene_name
from jaxeval.data.store.batch import Batch
from jaxeval.data.store.packed import PackedBatch
from jaxeval.errors import InputError
from jaxeval.results.report import Report
from jaxeval.scoring.interface import Scores

AnyBatch = Batch | PackedBatch


class Kept:
    """What outlives each step. It fetches one step behind, so the device is never idle or far ahead."""

    def __init__(self, info: Info) -> None:
        self.samples: list[object] = []
        self.fault_count, self.first_fault = 0, ""
        self._info, self._parts = info, list[dict[str, np.ndarray]]()
        self._pending: tuple[str, AnyBatch, Scores] | None = None

    def push(self, source: str, batch: AnyBatch, scores: Scores) -> None:
        self.flush()
        self._pending = source, batch, scores

    def flush(self) -> None:
        if self._pending is None:
            return
        (source, batch, scores), self._pending = self._pending, None
        scores = jax.device_get(scores)
        if scores.samples is not None:
            self.samples.append(scores.samples)
        self.fault_count += int(np.count_nonzero(np.any(list(scores.faults.values()), axis=0)))
        for fault, mask in scores.faults.items():
            if not self.first_fault and mask.any():
                first = {name: values[0] for name, values in identities(batch, np.asarray(mask)).items()}
                place = scene_name(first["recording"], first["frame"])
                self.first_fault = f"{source}: agent {first['agent_id']} of {place} {fault}"
        if scores.per_agent:
            scored = batch.scored
            part = identities(batch, scored)
            part["row"] = np.array(self._info.rows)[batch.row[scene_of(batch, scored)]]
            for name, labels in self._info.slices.items():
                if name in scores.per_agent:
                    raise InputError(f"the labels {name!r} have the name of a metric: rename them")
                part[name] = np.array([*labels, ""])[batch.groups[name][scored]]
            self._parts.append(
                part | {key: np.asarray(values)[scored] for key, values in scores.per_agent.items()}
            )

    def per_agent_table(self, report: Report) -> dict[str, np.ndarray]:
        table = in_scene_order(self._parts)
        if jax.process_count() > 1:
            table = in_scene_order(_every_hosts_table(table))
        keys = ["scene", "row", "recording", "frame", "agent_id", *self._info.slices]
        keys += [column.key for column in report.columns]
        keys += [key for key in table if key not in keys and not np.isnan(table[key]).all()]
        return {key: table[key] for key in keys if key in table}


def scene_of(batch: AnyBatch, agents: np.ndarray) -> np.ndarray:
    """For each agent that a mask selects, its scene's place in the batch."""
    return batch.scene[agents] if isinstance(batch, PackedBatch) else np.nonzero(agents)[0]


def identities(batch: AnyBatch, agents: np.ndarray) -> dict[str, np.ndarray]:
    """Who the agents are that a mask selects."""
    scene = scene_of(batch, agents)
    return {
        "scene": batch.index[scene],
        "recording": batch.recording[scene],
        "frame": batch.frame[scene],
        "agent_id": batch.agent_id[agents],
    }


def in_scene_order(parts: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The parts joined. They are emptied on the way, so that no array is held three times."""
    order = np.argsort(np.concatenate([part["scene"] for part in parts]), kind="stable")
    return {name: np.concatenate([part.pop(name) for part in parts])[order] for name in list(parts[0])}


def _every_hosts_table(table: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """They travel as bytes, since devices hold neither text nor 64-bit ids, and their lengths differ."""
    from jax.experimental.multihost_utils import process_allgather

    packed = io.BytesIO()
    for values in table.values():
        np.save(packed, values, allow_pickle=False)
    own = np.frombuffer(packed.getbuffer(), np.uint8)
    longest = process_allgather(np.uint32(len(own))).max()
    files = map(io.BytesIO, process_allgather(np.pad(own, (0, int(longest) - len(own)))))
    return [{key: np.load(file) for key in table} for file in files]


def from_all_hosts(
    state: object, samples: list[object], fault_count: int
) -> tuple[object, list[object], int]:
    """Hosts take equal steps of equal shapes, so their results stack. A stacked tally reports its sum."""
    if jax.process_count() == 1:
        return state, samples, fault_count
    from jax.experimental.multihost_utils import process_allgather

    state, stacked, fault_counts = process_allgather((state, samples, np.int32(fault_count)))
    samples = [jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), part) for part in stacked]
    return state, samples, int(fault_counts.sum())
