"""Each command from a cold process, beside the time that JAX takes to start and add two numbers."""

import functools
from collections.abc import Iterator
from pathlib import Path

import jaxeval
from benchmarks.harness import Case, Settings
from benchmarks.process import COMMAND_LINE, run_cold

_JAX_START = "starting JAX"


def _case(
    name: str, size: str, *arguments: str, most: float | None = None, cache: Path | None = None
) -> Case:
    """`most` is the longest that it may take, in starts of JAX. With no `cache`, every run is a first run."""
    start = functools.partial(run_cold, "import jax.numpy as jnp; jnp.add(1.0, 2.0).block_until_ready()")
    ours = functools.partial(run_cold, COMMAND_LINE, *arguments, cache=cache)
    return Case(
        f"jaxeval {name}", size, "process", ours, {_JAX_START: start}, {_JAX_START: 1 / most} if most else {}
    )


def cases(settings: Settings) -> Iterator[Case]:
    if "small" in settings.sizes:
        yield _case("--help", "small", "benchmark", "--help", most=1)
        yield _case("benchmark, simulated", "small", "benchmark")
    if "validation" in settings.sizes and settings.data:
        yield from _on_eth_ucy(settings.data / "eth_ucy", settings.scratch)
    if "tenfold" in settings.sizes:
        for times, frames in ((10, 28_000), (100, 280_000)):  # ETH/UCY has 34,161 scored agents
            folder = settings.scratch / f"crowd_{times}"
            if not folder.exists():
                jaxeval.prepare("simulated", frames=frames, out=folder)
            yield _case(
                f"benchmark, prepared, {times} times ETH/UCY", "tenfold", "benchmark", f"--data={folder}"
            )


def _on_eth_ucy(folder: Path, scratch: Path) -> Iterator[Case]:
    data, predictions = ("--dataset=eth_ucy", f"--data={folder}"), scratch / "sampled.npz"
    jaxeval.write_predictions(
        predictions, jaxeval.predict("sampled_constant_velocity", jaxeval.prepare("eth_ucy", folder))
    )
    sampled = "--predictor=sampled_constant_velocity"
    heavy = "--metrics=kde_nll,collision_rate"
    for name, first, again, command, *flags in (
        ("benchmark", 2.5, 1.5, "benchmark"),
        ("benchmark at K=20", None, 2, "benchmark", sampled),
        ("benchmark with KDE-NLL and collisions", None, 2.5, "benchmark", sampled, heavy),
        ("compare", None, 2, "compare", "--models=constant_velocity,linear"),
    ):
        arguments, cache = (command, *data, *flags), scratch / "cache"
        yield _case(f"{name}, ETH/UCY", "validation", *arguments, most=first)
        # The harness does not count a first call, which here fills the cache.
        yield _case(f"{name}, ETH/UCY, run again", "validation", *arguments, most=again, cache=cache)
    for name, command, *flags in (
        ("prepare", "prepare", f"--out={scratch / 'eth_ucy'}"),
        ("score at K=20", "score", f"--predictions={predictions}"),
        ("check at K=20", "check", f"--predictions={predictions}"),
        ("benchmark with --html", "benchmark", f"--html={scratch / 'page.html'}"),
    ):
        yield _case(f"{name}, ETH/UCY", "validation", command, *data, *flags)
