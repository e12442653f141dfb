"""Lets forecasts for a whole data set serve a subset of it."""

import copy

import numpy as np

from jaxeval.data.predictions.value import RANKS, Predictions, numbered_alike
from jaxeval.data.store.dataset import Dataset
from jaxeval.data.subsets import FIRST


def within_subset(predictions: Predictions, data: Dataset) -> Predictions:
    """Drops the rows of the scenes that a subset leaves out. Rows of unknown scenes stay, to be refused."""
    if not data.subset:
        return predictions
    scenes = data.scene_names()
    key = numbered_alike(scenes.recording, predictions.recording)
    if predictions.frame is not None:
        frame = numbered_alike(scenes.frame, predictions.frame)
        key = key * (frame.max() + 1) + frame
    ours, theirs = np.split(key, [len(scenes.recording)])
    kept = np.isin(theirs, ours[data.scored_counts()[0]])
    # After an early stop, scenes that were never read look like unknown ones.
    if FIRST not in data.info.options:
        kept |= ~np.isin(theirs, ours)
    if kept.all() or not kept.any():
        return predictions
    chosen = copy.copy(predictions)  # which, unlike `replace`, keeps the type that the positions came in
    for name in RANKS:
        if (array := getattr(predictions, name)) is not None:
            object.__setattr__(chosen, name, array[kept])
    return chosen
