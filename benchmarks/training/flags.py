"""The flags of `benchmarks.train`. Defining and checking them needs no JAX."""

import functools
from typing import Any

from absl import flags

from benchmarks.training import presets
from jaxeval.data.readers.eth_ucy import TEST_RECORDINGS
from jaxeval.errors import InputError

OUTPUTS = ("save", "json", "checkpoint", "submission")
SCHEDULE = ("steps", "agents", "learning_rate", "max_seconds")
_DRIVING_SETTINGS = ("lanes", "max_agents", "max_lanes", "code_losses")
SETTINGS = (
    "width",
    "depth",
    "history_depth",
    "scene_depth",
    "state_depth",
    "modes",
    "state_queries",
    "mixer",
    "dropout",
    "auxiliary_losses",
    "beta",
    "classification_weight",
    *_DRIVING_SETTINGS,
)
_DRIVING = ("av2", "waymo")
_ONLY_DRIVING = ("epochs", "multi_agent", "train_split", "val_split", "test_split", "submission")


def define(values: flags.FlagValues) -> None:
    choice, text, switch, number, whole = (
        functools.partial(definer, flag_values=values)
        for definer in (
            flags.DEFINE_enum,
            flags.DEFINE_string,
            flags.DEFINE_boolean,
            flags.DEFINE_float,
            flags.DEFINE_integer,
        )
    )
    count = functools.partial(whole, lower_bound=1)
    choice("model", "demo", list(presets.PEDESTRIAN), "The model to train.")
    choice("dataset", None, ["eth_ucy", "lcas", *_DRIVING], "The default is the one with --test_scene.")
    choice("size", None, list(presets.DRIVING), "demo: the default is paper. Pedestrians have only small.")
    text("data", None, "The data's folder. For driving it holds the splits; pedestrians' can be downloaded.")
    choice("test_scene", None, [*TEST_RECORDINGS, "lcas"], "The scene left out, zara1 by default.")
    text("train_split", None, "Driving: the folder in --data to train on.")
    text("val_split", None, "Driving: the folder in --data to score.")
    text("test_split", None, "Driving: the folder in --data that --submission forecasts.")
    switch("multi_agent", None, "Driving: predict all of a scene's targets from the ego's frame.")

    whole("seed", 0, "Seeds the weights, the batches and the dropout.", lower_bound=0, upper_bound=2**31 - 1)
    count("steps", None, "Training steps. The default is the model's own.")
    count("epochs", None, "Driving: passes over the scenes, in place of --steps.")
    number("max_seconds", None, "Bounds the time in training steps. The schedule shrinks to fit.")
    count("agents", None, "Agents predicted in a step, on all devices together. With --multi_agent, scenes.")
    number("learning_rate", None, "The peak rate.")

    count("width", None, "Features of a token.")
    count("depth", None, "Layers in each group.")
    count("history_depth", None, "demo: Mamba layers over each history.")
    count("scene_depth", None, "demo: attention layers over the scene.")
    count("state_depth", None, "demo: layers of the state queries' attention, and of each mixer.")
    count("modes", None, "demo: K.")
    count("state_queries", None, "demo: a divisor of the number of predicted steps.")
    choice("mixer", None, ["mamba", "gru"], "demo: what mixes the state queries along time.")
    number("dropout", None, "demo: the rate of dropout and of dropped branches.")
    switch("lanes", None, "Driving: read the map's lanes.")
    count("max_agents", None, "Driving: how many of the nearest agents are read.")
    count("max_lanes", None, "Driving: how many of the nearest lanes are read.")
    switch("auxiliary_losses", None, "demo: train the state and mode heads too.")
    switch("code_losses", None, "Driving: add the three terms that only the authors' code has.")
    number("beta", None, "demo: where SmoothL1 turns linear, in metres.", lower_bound=0)
    number("classification_weight", None, "demo: the cross-entropy's weight.", lower_bound=0)

    switch("heads", False, "demo: also score the state head and the mode head.")
    flags.DEFINE_list("metrics", [], "More to compute, such as off_road.", values)
    text("checkpoint", None, "Keep the run's state in this .npz file, and resume from it if it exists.")
    text("save", None, "Write the trained model to this .npz file.")
    text("json", None, "Write the results to this file.")
    text("submission", None, "Driving: write forecasts to this file, and check it.")


def given(values: flags.FlagValues, *names: str) -> dict[str, Any]:
    return {name: values[name].value for name in names if values[name].value is not None}


def check(values: flags.FlagValues) -> None:
    """Refuses a flag that the run would otherwise ignore."""
    if values.heads and values.model != "demo":
        raise InputError("--heads needs --model=demo")
    if values.steps and values.epochs:
        raise InputError("give --steps or --epochs, not both")
    if "off_road" in values.metrics and values.dataset != "av2":
        raise InputError("off_road needs drivable polygons, which here only --dataset=av2 has")
    if values.dataset in _DRIVING:
        if values.model != "demo" or values.test_scene:
            raise InputError(f"--dataset={values.dataset} needs --model=demo, and has no --test_scene")
        if not values.data:
            raise InputError(f"--dataset={values.dataset} needs --data: the folder that holds its splits")
        if values.modes and values.modes > 6 and values.submission and values.dataset == "av2":
            raise InputError("an Argoverse 2 submission has at most 6 modes: lower --modes")
        return
    if unread := given(values, *_ONLY_DRIVING, *_DRIVING_SETTINGS):
        raise InputError(f"--{next(iter(unread))} needs --dataset=av2 or --dataset=waymo")
    if values.size == "paper":
        raise InputError("--size=paper is a driving model: it needs --dataset=av2 or --dataset=waymo")
    if values.dataset and values.test_scene and (values.dataset == "lcas") != (values.test_scene == "lcas"):
        raise InputError(f"{values.dataset} has no scene {values.test_scene}")
