"""Run by the tests with several CPU devices: each way of sharding a tally, as JSON."""

import json

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxeval
from benchmarks.cases.model_helpers import calls
from tests.reference import random_case


def padded_case(protocol, steps):
    """23 scenes and one masked one."""
    case = random_case(scenes=24, modes=6, steps=steps)
    case["valid"][-1] = False
    case["last_position"] = case["target"][:, :, 0] - 1
    return case | ({name: case[name][:, 0] for name in ("probs", "mode_valid")} if protocol.joint else {})


def sharded(function, case, axis_type, axis=0):
    mesh = jax.make_mesh((jax.device_count(),), ("scenes",), axis_types=(axis_type,))
    with jax.set_mesh(mesh):
        case = jax.device_put(case, NamedSharding(mesh, P(*[None] * axis, "scenes")))
        step = jax.jit(function)
        step(case)
        with jax.transfer_guard("disallow"):
            result = step(case)
    return jax.device_get(result)


def ways(protocol, steps):
    case = padded_case(protocol, steps)

    def tally(case):
        return protocol.empty(modes=6, steps=steps).merge(protocol.tally(**case))

    summed = jax.shard_map(
        lambda case: jax.lax.psum(tally(case), "scenes"), in_specs=P("scenes"), out_specs=P()
    )
    return {
        "one device": tally(case).scalars(),
        "auto": sharded(tally, case, AxisType.Auto).scalars(),
        "explicit": sharded(tally, case, AxisType.Explicit).scalars(),
        "psum": sharded(summed, case, AxisType.Explicit).scalars(),
    }


def gradients(case):
    def loss(pred):
        arrays = pred, case["target"], case["valid"]
        kernels = jaxeval.min_ade, jaxeval.min_fde, jaxeval.joint_min_ade, jaxeval.kde_nll
        return sum(kernel(*arrays).mean() for kernel in kernels) + jaxeval.losses.winner_takes_all(
            *arrays, logits=case["probs"]
        )

    value, gradient = jax.value_and_grad(loss)(case["pred"])
    return {"value": value, "gradient": abs(gradient).sum()}


def few_modes(case):
    path = case["pred"][:, :, 0], case["target"], case["valid"]
    errors = {"ade": jaxeval.ade(*path), "min_fde": jaxeval.min_fde(**case)}
    return {name: error.mean() for name, error in (errors | {"mapped": jax.vmap(jaxeval.fde)(*path)}).items()}


def gathering_helpers():
    names, chosen = ("Observed.asked", "nearest_polylines"), calls(scenes=4)

    def first_arrays(case):
        return {name: jax.tree.leaves(chosen[name][0](*case[name]))[0][:, 1] for name in names}

    case = {name: chosen[name][1] for name in names}
    found = {"one device": jax.jit(first_arrays)(case)}
    found |= {kind.name: sharded(first_arrays, case, kind) for kind in (AxisType.Auto, AxisType.Explicit)}
    return jax.tree.map(lambda array: np.abs(np.asarray(array, float)).sum(), found)


if __name__ == "__main__":
    results = {
        "eth_ucy": ways(jaxeval.protocol("eth_ucy").with_metrics("kde_nll", "collision_rate"), 12),
        "av1": ways(jaxeval.protocol("av1"), 30),
        "av2_multi_agent": ways(jaxeval.protocol("av2_multi_agent"), 20),
    }
    case = padded_case(jaxeval.protocol("av2"), 12)
    results["gradients"] = {"one device": jax.jit(gradients)(case)} | {
        axis_type.name: sharded(gradients, case, axis_type)
        for axis_type in (AxisType.Auto, AxisType.Explicit)
    }
    paths = {name: case[name] for name in ("pred", "target", "valid")}
    results["by agents"] = {"one device": few_modes(paths)} | {
        f"axis {axis}": sharded(few_modes, paths, AxisType.Explicit, axis) for axis in (0, 1)
    }
    results["helpers"] = gathering_helpers()
    print(json.dumps(results, default=lambda array: np.asarray(array).item()))
