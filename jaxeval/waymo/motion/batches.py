"""Lays out a batch of prepared data as the groups that the metrics score."""

import jax
import numpy as np

from jaxeval.data.store.batch import Batch
from jaxeval.errors import InputError
from jaxeval.waymo.motion.config import SAMPLED
from jaxeval.waymo.motion.truth import HEADING, POSITION, SIZE, STATE_COLUMNS, Truth, member_rows

TYPE_SLICE = "agent_type"
USUAL_GROUPS = 8  # the most tracks to predict in any of Waymo's own scenarios


def batch_truth(batch: Batch, *, joint: bool) -> Truth:
    """What the metrics read. A group is one scored agent or, if `joint`, a scenario's scored pair."""
    if "box_size" not in batch.extras or batch.target_heading is None:
        raise InputError("Waymo's metrics need a batch of waymo data with challenge windows")
    if not batch.has_context:
        raise InputError("Waymo's overlap rate reads the unscored agents too: leave out context=False")
    index, is_member = _members(batch, joint)
    member = member_rows(index)
    sampled_valid, present = batch.target_valid[:, :, SAMPLED], batch.observed.valid[..., -1]
    states = np.zeros((*sampled_valid.shape, STATE_COLUMNS), np.float32)
    for axis in (0, 1):  # NumPy is slow over a short last axis
        states[..., POSITION][..., axis] = batch.target[:, :, SAMPLED, axis]
        states[..., SIZE][..., axis] = batch.extras["box_size"][..., axis]
    states[..., HEADING] = batch.target_heading[:, :, SAMPLED]
    return Truth(
        index=index,
        is_member=is_member,
        bad_index=np.zeros_like(is_member),
        object_type=batch.groups[TYPE_SLICE][member].astype(np.int32) + 1,
        current=batch.extras["current_state"][member],
        last=batch.extras["last_state"][member],
        has_class=present[member] & batch.target_valid[member].any(-1),
        future=states[member],
        future_valid=sampled_valid[member],
        obstacles=states,
        obstacle_valid=sampled_valid & present[..., None],
    )


def _members(batch: Batch, joint: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each member's slot in the batch, and whether there is such a member, both [S, M, N]."""
    counts, agents = batch.scored.sum(1), batch.scored.shape[1]

    def refuse(scenes: np.ndarray, rule: str) -> None:
        for scene in np.flatnonzero(scenes):
            ids = batch.agent_id[scene, batch.scored[scene]].tolist()
            raise InputError(f"scenario {str(batch.recording[scene])!r} has objects {ids} to predict: {rule}")

    if joint:
        refuse((counts > 0) & (counts != 2), "the interaction challenge needs two, as in its own splits")
    elif jax.process_count() > 1:  # hosts must agree on the number of groups without talking
        refuse(counts > USUAL_GROUPS, f"on several hosts the limit is {USUAL_GROUPS}")
    shape = (1, 2) if joint else (min(agents, USUAL_GROUPS) if counts.max() <= USUAL_GROUPS else agents, 1)
    is_member = np.arange(shape[0] * shape[1]) < counts[:, None]
    index = np.zeros(is_member.shape, np.int32)
    index[is_member] = np.nonzero(batch.scored)[1]
    return index.reshape(-1, *shape), is_member.reshape(-1, *shape)
