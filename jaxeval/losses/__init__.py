"""Masked, differentiable training losses.

Each loss is a scalar: the mean over an agent's valid steps, then over the agents that have one. It is 0 if no
agent has one. With `reduce=False` it is instead a `Masked` of each agent's loss, for weighting or for `psum`.
"""

from jaxeval.losses.modes import (
    best_mode,
    cross_entropy,
    laplace_winner_takes_all,
    select_mode,
    winner_takes_all,
)
from jaxeval.losses.regression import gaussian_nll, heading_loss, laplace_nll, smooth_l1

__all__ = [
    "best_mode",
    "cross_entropy",
    "gaussian_nll",
    "heading_loss",
    "laplace_nll",
    "laplace_winner_takes_all",
    "select_mode",
    "smooth_l1",
    "winner_takes_all",
]
