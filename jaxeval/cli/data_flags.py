"""The flags that name the data, and the data that they name."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

if TYPE_CHECKING:
    from jaxeval.data.store.dataset import Dataset

_READER_FLAGS: dict[str, tuple[Any, str]] = {
    "windows": (
        flags.DEFINE_string,
        "Which agents are scored: complete (default), social_gan, partial or sliding.",
    ),
    "obs_len": (flags.DEFINE_integer, "Observed steps; 8 for pedestrians."),
    "pred_len": (flags.DEFINE_integer, "Predicted steps; 12 for pedestrians."),
    "split": (flags.DEFINE_string, "train, val or test."),
    "test_scene": (flags.DEFINE_string, "eth_ucy: the set that a fold leaves out, such as zara1."),
    "dt": (flags.DEFINE_float, "tracks: seconds between consecutive samples."),
    "every": (flags.DEFINE_integer, "tracks, sdd, ucy_original: keep every n-th sample time."),
    "columns": (flags.DEFINE_string, "tracks: which column is which, such as frame=t,id=track,x=0,y=1."),
    "unit": (flags.DEFINE_string, "tracks: the unit of positions, m (default) or px."),
    "agent_types": (
        flags.DEFINE_string,
        "unitraj: the types to score, separated by commas; vehicle by default.",
    ),
    "start_frame": (flags.DEFINE_integer, "unitraj: the first step of the window; 0 by default."),
}


def define(values: flags.FlagValues) -> None:
    datasets = (
        "simulated (default), eth_ucy, pedestrians, eth_original, ucy_original, lcas, sdd, trajnetpp, "
        "tracks (your own table), av2, nuscenes or waymo."
    )
    flags.DEFINE_string("dataset", None, datasets, values)
    flags.DEFINE_string("data", None, "A raw file, a raw folder or a prepared folder.", values)
    protocols = (
        "eth_ucy, trajnetpp, av2, av2_multi_agent, av1, nuscenes, unitraj, waymo or waymo_interaction. "
        "Default: the data's own."
    )
    flags.DEFINE_string("protocol", None, protocols, values)
    for name, (define, description) in _READER_FLAGS.items():
        define(name, None, description, flag_values=values)
    flags.DEFINE_integer(
        "seed",
        0,
        "Seeds whatever is random: samples, resampling and the simulated crowd.",
        0,
        flag_values=values,
    )


def load(values: flags.FlagValues, *, context: bool = True, out: str | None = None) -> "Dataset":
    """The data that the flags name. Without `context`, a reader may skip the unscored agents."""
    from jaxeval.data import catalogue

    context = context or bool(getattr(values, "html", None))  # the page draws every agent
    path = Path(values.data).expanduser() if values.data else None
    prepared = catalogue.is_prepared(path)
    dataset = values.dataset or (catalogue.Dataset(values.data).info.dataset if prepared else "simulated")
    options = {name: values[name].value for name in _READER_FLAGS}
    accepted = catalogue.reader_options(dataset)
    if not prepared:
        if values.protocol == "unitraj" and "start_frame" in accepted:
            options["windows"] = options["windows"] or "unitraj"
        options |= {
            name: value for name, value in (("context", context), ("seed", values.seed)) if name in accepted
        }
    return catalogue.prepare(dataset, path, out=out, **options)
