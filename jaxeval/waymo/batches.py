"""Lays out batches of prepared data, and forecasts or submissions for them, as groups."""

import dataclasses

import numpy as np

from jaxeval.data.batch import Batch
from jaxeval.data.dataset import Dataset
from jaxeval.errors import InputError
from jaxeval.waymo.config import MotionConfig
from jaxeval.waymo.truth import HEADING, POSITION, SIZE, STATE_COLUMNS, Truth

CHALLENGE = MotionConfig()
SAMPLED = slice(CHALLENGE.stride - 1, None, CHALLENGE.stride)  # of a 10 Hz future


@dataclasses.dataclass(frozen=True)
class Grouping:
    """M groups of N members in each scene: every scored agent alone, or the scored pair together."""

    groups: int
    members: int

    @classmethod
    def of(cls, data: Dataset, *, joint: bool) -> "Grouping":
        return cls(1, 2) if joint else cls(max(data.select(context=False).widths), 1)

    def slots(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Each member's slot in the batch, and whether there is such a member, both [S, M, N]."""
        counts, size = batch.scored.sum(1), self.groups * self.members
        if self.members > 1 and len(odd := np.flatnonzero((counts > 0) & (counts != size))):
            ids = batch.agent_id[odd[0], batch.scored[odd[0]]].tolist()
            raise InputError(
                f"the interaction challenge predicts two objects a scenario, and scenario "
                f"{str(batch.recording[odd[0]])!r} has {ids} to predict: use an interactive split"
            )
        is_member = np.arange(size) < counts[:, None]
        index = np.zeros(is_member.shape, np.int32)
        index[is_member] = np.nonzero(batch.scored)[1]
        shape = (len(counts), self.groups, self.members)
        return index.reshape(shape), is_member.reshape(shape)

    def truth(self, batch: Batch) -> Truth:
        """What the metrics read of a batch."""
        assert batch.target_heading is not None
        index, is_member = self.slots(batch)
        member = (np.arange(len(index))[:, None, None], index)
        sampled_valid, present = batch.target_valid[:, :, SAMPLED], batch.observed.valid[..., -1]
        states = np.zeros((*sampled_valid.shape, STATE_COLUMNS), np.float32)
        # Column by column, since NumPy is slow over a short last axis.
        for axis in (0, 1):
            states[..., POSITION][..., axis] = batch.target[:, :, SAMPLED, axis]
            states[..., SIZE][..., axis] = batch.extras["box_size"][..., axis]
        states[..., HEADING] = batch.target_heading[:, :, SAMPLED]
        return Truth(
            index=index,
            is_member=is_member,
            bad_index=np.zeros_like(is_member),
            object_type=batch.groups["agent_type"][member].astype(np.int32) + 1,
            current=batch.extras["current_state"][member],
            last=batch.extras["last_state"][member],
            has_class=present[member] & batch.target_valid[member].any(-1),
            future=states[member],
            future_valid=sampled_valid[member],
            obstacles=states,
            obstacle_valid=sampled_valid & present[..., None],
        )
