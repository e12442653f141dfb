"""The training loop."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxeval
from benchmarks.models.reference import Examples, ReferenceModel
from benchmarks.training.checkpoint import Check, Checkpoint, State
from benchmarks.training.schedule import Schedule

_CHECKS = 10
_CHECKPOINT_SECONDS = 300


class Feed(NamedTuple):
    """What a run learns from.

    Attributes:
        batches: Gives the endless batches, all of one shape, less a number of the first.
        held_out: The batches that each check scores.
        chooses: Keep the check with the least ADE + FDE on those, and not the last.
        devices: Every batch is split among them.
    """

    batches: Callable[[int], Iterator[Examples]]
    held_out: Sequence[Examples]
    chooses: bool
    devices: Sequence[jax.Device]


class Fitted(NamedTuple):
    model: ReferenceModel
    chosen: Check
    checks: list[Check]


def fit(
    model: ReferenceModel, feed: Feed, schedule: Schedule, seed: int = 0, checkpoint: Checkpoint | None = None
) -> Fitted:
    """Trains the model, from the checkpoint if its file exists. `seed` draws the dropout."""
    # One vector of weights makes the optimiser a few large operations, which compile and run faster.
    leaves, structure = jax.tree.flatten(model)
    ends = np.cumsum([leaf.size for leaf in leaves])

    def as_model(weights: Array | np.ndarray) -> ReferenceModel:
        parts = (
            weights[end - leaf.size : end].reshape(leaf.shape) for leaf, end in zip(leaves, ends, strict=True)
        )
        return jax.tree.unflatten(structure, parts)

    def update(
        weights: Array, moments: optax.OptState, decay: Array, rate: Array, step: Array, examples: Examples
    ) -> tuple[Array, optax.OptState, Array]:
        key = jax.random.fold_in(jax.random.key(seed), step)
        loss, gradient = jax.value_and_grad(lambda model: model.loss(examples, key))(as_model(weights))
        vector = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)])
        change, moments = schedule.optimiser(decay).update(vector, moments, weights)
        return weights + rate * change, moments, loss

    def errors(weights: Array, examples: Examples) -> tuple[Array, Array]:
        positions = as_model(weights).forecast(examples.observed, examples.chosen).positions
        arrays = (positions, examples.target, examples.valid)
        return jaxeval.min_ade(*arrays).mean(), jaxeval.min_fde(*arrays).mean()

    mesh = Mesh(np.array(feed.devices), ("scenes",))
    whole, split = NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("scenes"))
    first = np.concatenate([np.ravel(leaf) for leaf in leaves])
    weights, decay = jax.device_put((first, schedule.decay(model)), whole)
    state = State(weights, schedule.optimiser(decay).init(weights), weights)
    if checkpoint:
        state = checkpoint.resumed(state)
    if state.step:
        print(f"resuming after step {state.step}", file=sys.stderr)

    validate = jax.jit(errors, in_shardings=(whole, split))
    progress, saved_at = schedule.progress(state.step, state.seconds), state.seconds
    if progress < 1:
        batches = feed.batches(state.step)
        state.weights, state.moments = jax.device_put((state.weights, state.moments), whole)
        jitted = jax.jit(update, in_shardings=(*[whole] * 5, split), out_shardings=whole)
        # This batch gives only the shapes, so step n learns from batch n + 1 whether or not the run resumed.
        shapes = (np.float32(0), np.int32(0), next(batches))
        compiled = jitted.lower(state.weights, state.moments, decay, *shapes).compile()
    while progress < 1:
        start = time.perf_counter()
        inputs = (np.float32(schedule.rate(progress)), np.int32(state.step), next(batches))
        state.weights, state.moments, loss = compiled(state.weights, state.moments, decay, *inputs)
        state.losses.append(float(loss))
        state.step, state.seconds = state.step + 1, state.seconds + time.perf_counter() - start
        if not math.isfinite(state.losses[-1]):
            raise jaxeval.InputError(f"the loss is not finite at step {state.step}: lower the learning rate")
        progress = schedule.progress(state.step, state.seconds)
        if is_check := progress >= min(1, (len(state.checks) + 1) / _CHECKS):
            found = [jax.device_get(validate(state.weights, examples)) for examples in feed.held_out]
            ade, fde = np.mean(found, axis=0).tolist()
            check = Check(state.step, state.seconds, float(np.mean(state.losses)), ade, fde)
            state.checks, state.losses = [*state.checks, check], []
            if _chosen(state.checks, feed) is check:
                state.kept = state.weights
            print(
                f"{min(progress, 1):4.0%}  step {check.step}  {check.seconds:.0f} s  loss {check.loss:.4f}  "
                f"val {ade:.3f} / {fde:.3f}",
                file=sys.stderr,
            )
        if checkpoint and (is_check or state.seconds - saved_at > _CHECKPOINT_SECONDS):
            checkpoint.save(state)
            saved_at = state.seconds
    fitted = jax.device_put(as_model(np.asarray(state.kept)))
    return Fitted(fitted, _chosen(state.checks, feed), state.checks)


def _chosen(checks: Sequence[Check], feed: Feed) -> Check:
    return min(checks, key=lambda check: check.val_ade + check.val_fde) if feed.chooses else checks[-1]
