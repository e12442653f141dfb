"""The named sizes: each one's settings, and how long and how fast it is trained."""

from typing import NamedTuple


class Preset(NamedTuple):
    settings: dict[str, object]
    agents: int
    learning_rate: float
    steps: int | None = None
    epochs: int | None = None
    recipe: str = "short"


PEDESTRIAN = {
    "demo": Preset({}, agents=32, learning_rate=2e-3, steps=16_000),
    "ia_tcnn": Preset({}, agents=64, learning_rate=2e-3, steps=6_000),
}

_PAPER: dict[str, object] = {
    "design": "published",
    "width": 128,
    "attention_heads": 8,
    "depth": 3,
    "history_depth": 4,
    "scene_depth": 5,
    "state_depth": 2,
    "modes": 6,
    "state_queries": 60,
    "lanes": True,
    "max_agents": 64,
    "max_lanes": 256,
    "dropout": 0.2,
    "beta": 1.0,
    "classification_weight": 1.0,
    "label_smoothing": 0.2,
    "code_losses": True,
}
_SMALL: dict[str, object] = {
    "width": 48,
    "attention_heads": 2,
    "modes": 6,
    "state_queries": 3,
    "history_stride": 10,
    "lanes": True,
    "max_agents": 6,
    "max_lanes": 24,
    "lane_points": 4,
    "unit_m": 10.0,
    "beta": 0.2,
    "classification_weight": 0.1,
}
DRIVING = {
    "paper": Preset(_PAPER, agents=128, learning_rate=3e-3, epochs=60, recipe="published"),
    "small": Preset(_SMALL, agents=16, learning_rate=3e-3, steps=8_000),
}
MULTI_AGENT_DROPOUT = 0.1  # the paper's
