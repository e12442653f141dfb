"""The names of a store's scenes and agents, read without their tracks."""

from typing import NamedTuple

import numpy as np

from jaxeval.data.store.packed import PackedBatch


class SceneNames(NamedTuple):
    """Arrays `[scenes]` that name the scenes, in the order of `Batch.index`."""

    recording: np.ndarray
    frame: np.ndarray

    @classmethod
    def of(cls, everything: PackedBatch) -> "SceneNames":
        order = np.argsort(everything.index)
        return cls(everything.recording[order], everything.frame[order])


class AgentNames(NamedTuple):
    """Arrays `[N]` that name the agents, in the order of their scenes and slots."""

    scene: np.ndarray  # the `Batch.index` of the agent's scene
    agent_id: np.ndarray
    role: np.ndarray

    @classmethod
    def of(cls, everything: PackedBatch) -> "AgentNames":
        scene = everything.index[everything.scene]
        order = np.argsort(scene, kind="stable")
        return cls(scene[order], everything.agent_id[order], everything.by_agent("role")[order])
