"""What makes one DeMo differ from another."""

import dataclasses
from typing import Literal

from benchmarks.models.layers import DESIGNS, Design
from benchmarks.models.mixers import MIXERS
from benchmarks.models.reference import Settings
from jaxeval import InputError


@dataclasses.dataclass(frozen=True)
class DeMoSettings(Settings):
    """The defaults are the model for pedestrians.

    Attributes:
        design: "published" for the paper's blocks and heads, or "light" for cheaper ones.
        frame: Where the scene is seen from. "agent" gives each agent its own view of its nearest neighbours,
            and has no lanes. "target" encodes the whole scene once for each agent to predict, as the paper
            does for one agent. "ego" encodes it once for all of them, as the paper does for several.
        joint: A mode is a world, with one probability and one winner for all the scene's targets.
        depth: The layers in each group, unless one of the next three says otherwise.
        state_depth: Of the state queries' attention, and of every mixer.
        state_queries: Each stands for `pred_len / state_queries` steps.
        history_stride: The observed steps that make one of Mamba's, in a target's or the ego's frame.
        max_agents: The nearest that a target's or the ego's frame keeps. Targets are never left out.
        max_lanes: Likewise.
        lane_points: How many of a lane's 20 points are read.
        unit_m: The length that the model reads as 1 in poses and lanes.
        auxiliary_losses: Train the state head and the mode head too.
        code_losses: Add the three terms that only the authors' code has, and the heads that they need.
    """

    width: int = 32
    depth: int = 1
    modes: int = 20
    state_queries: int = 2
    mixer: str = "mamba"
    auxiliary_losses: bool = True
    attention_heads: int = 1
    winner: Literal["ade", "fde"] = "ade"
    beta: float = 0.02
    classification_weight: float = 0.02
    design: str = "light"
    frame: Literal["agent", "target", "ego"] = "agent"
    joint: bool = False
    history_depth: int | None = None
    scene_depth: int | None = None
    state_depth: int | None = None
    history_stride: int = 1
    lanes: bool = False
    max_agents: int = 64
    max_lanes: int = 256
    lane_points: int = 20
    unit_m: float = 1.0
    dropout: float = 0.0
    label_smoothing: float = 0.0
    code_losses: bool = False

    def __post_init__(self) -> None:
        if self.pred_len % self.state_queries:
            raise InputError(f"state_queries must divide {self.pred_len}, not be {self.state_queries}")
        if self.width % self.attention_heads:
            raise InputError(f"width must be a multiple of {self.attention_heads}, the attention's heads")
        if self.mixer not in MIXERS:
            raise InputError(f"mixer must be one of {', '.join(MIXERS)}, not {self.mixer}")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be at least 0 and below 1, not {self.dropout}")
        if self.frame == "agent" and (self.lanes or self.code_losses or self.design != "light"):
            raise InputError("lanes, code_losses and the published design are for driving data")
        if self.joint and self.frame != "ego":
            raise InputError("worlds need all of a scene's targets in the ego's frame")

    @property
    def blocks(self) -> Design:
        return DESIGNS[self.design]

    def layers(self, depth: int | None = None) -> range:
        return range(depth or self.depth)
