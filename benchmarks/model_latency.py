"""Times DeMo's forecast for one agent, in scenes of several sizes, on JAX's default device.

python -m benchmarks.model_latency --size=paper

The weights and the scenes are random, since the time depends on their shapes alone.
"""

import time

import jax
import numpy as np
from absl import flags

import jaxeval
from benchmarks.models import saved
from benchmarks.training import driving, presets
from jaxeval.cli.script import run_script
from jaxeval.data.map_types import POLYLINE_POINTS
from jaxeval.results.report import text_table

SCENES = ((16, 32), (32, 64), (64, 256))  # agents and lanes

_SIZE = flags.DEFINE_enum("size", "paper", list(presets.DRIVING), "The model's size.")
_CALLS = flags.DEFINE_integer("calls", 20, "Timed calls for each scene.", lower_bound=1)


def random_scene(agents: int, lanes: int, steps: int, random: np.random.Generator) -> jaxeval.Observed:
    position, velocity = random.normal(0, 10, (2, 1, agents, steps, 2)).astype(np.float32)
    points = random.normal(0, 30, (1, lanes, POLYLINE_POINTS, 2)).astype(np.float32)
    return jaxeval.Observed(
        position,
        velocity,
        np.arctan2(velocity[..., 1], velocity[..., 0]),
        np.ones((1, agents, steps), bool),
        agent_type=np.full((1, agents), jaxeval.AgentType.VEHICLE, np.int8),
        predict_slots=np.zeros((1, 1), np.int32),
        map=jaxeval.Map(points, np.ones(points.shape[:-1], bool), np.zeros((1, lanes), np.int8)),
    )


def main() -> None:
    random = np.random.default_rng(0)
    settings = driving.BENCHMARKS["av2"].settings(presets.DRIVING[_SIZE.value].settings, multi_agent=False)
    model = saved.build("demo", settings, random)
    forecast = jax.jit(lambda model, observed: model(observed, model.settings.pred_len))
    cells = [["agents", "lanes", "median (ms)", "slowest (ms)"]]
    for agents, lanes in SCENES:
        scene = jax.device_put(random_scene(agents, lanes, model.settings.obs_len, random))
        jax.block_until_ready(forecast(model, scene))
        milliseconds = []
        for _ in range(_CALLS.value):
            start = time.perf_counter()
            jax.block_until_ready(forecast(model, scene))
            milliseconds.append(1e3 * (time.perf_counter() - start))
        cells.append([str(agents), str(lanes), f"{np.median(milliseconds):.1f}", f"{max(milliseconds):.1f}"])
    print(f"DeMo, size {_SIZE.value}: one scene on {jax.devices()[0].device_kind}\n{text_table(cells)}")


if __name__ == "__main__":
    run_script(main)
