"""The benchmarks' own rules. Adding a benchmark is one more entry."""

from typing import Any

_AV2 = ("min_ade", "min_fde", "miss_rate", "brier_min_fde")

PRESETS: dict[str, dict[str, Any]] = {
    "eth_ucy": {
        "metrics": ("ade", "mse", "min_ade", "min_fde", "joint_minima", "heading"),
        "max_modes": 20,
        "dt": 0.4,
        "by_step": True,
    },
    "trajnetpp": {
        "metrics": ("first_mode", "neighbour_collisions", "first_three", "log_likelihood", "heading"),
        "dt": 0.4,
    },
    "av2": {"metrics": (*_AV2, "ade_at_min_fde"), "top_k": (6, 1)},
    "av2_multi_agent": {
        "metrics": ("worlds", "actor_collisions", "world_ade_at_min_fde"),
        "top_k": (6, 1),
        "joint": True,
        "collision_threshold_m": 1.0,
    },
    "av1": {
        "metrics": (*_AV2, "brier_min_ade", "probabilistic"),
        "top_k": (6, 3, 1),
        "ade_mode": "best_fde",
        "probabilities": "weights",
        "always_rank": True,
    },
    "nuscenes": {
        "metrics": ("min_ade", "min_fde", "nuscenes_miss_rate"),
        "top_k": (1, 5, 10),
        "miss_rule": "peak",
        "miss_inclusive": True,
        "probabilities": "scores",
        "probability_ties": "last",
        "dt": 0.5,
    },
    "unitraj": {"metrics": _AV2},
}
