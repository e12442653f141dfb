"""One run of `benchmarks.train`: from its flags to a trained model and its report."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from absl import flags

import jaxeval
from benchmarks.models import saved
from benchmarks.models.demo.model import DeMo
from benchmarks.models.reference import ReferenceModel
from benchmarks.traffic import ID_PREFIX
from benchmarks.training import driving, pedestrians, presets
from benchmarks.training.checkpoint import Checkpoint
from benchmarks.training.fit import Feed, fit
from benchmarks.training.flags import OUTPUTS, SCHEDULE, SETTINGS, given
from benchmarks.training.schedule import Schedule
from jaxeval.cli import destinations
from jaxeval.scoring.choice import scorer_for


class _Job(NamedTuple):
    """`protocol` gives the one for a number of modes, and `submit` writes a submission."""

    model: ReferenceModel
    schedule: Schedule
    feed: Feed
    train: jaxeval.Dataset
    scored: jaxeval.Dataset
    protocol: Callable[[int], object]
    notes: tuple[str, ...] = ()
    submit: Callable[[ReferenceModel], str] | None = None


def run(values: flags.FlagValues) -> None:
    inputs = [destinations.Input(values.data, unread=[".npz"])] if values.data else []
    destinations.check(given(values, *OUTPUTS), inputs)
    job = _driving_job(values) if values.dataset in driving.BENCHMARKS else _pedestrian_job(values)
    scorer_for(job.scored.info, None, values.metrics)  # refuses an unknown metric now, and not after training
    facts = {
        "model": values.model,
        "settings": dataclasses.asdict(job.model.settings),
        "schedule": dataclasses.asdict(job.schedule),
        "seed": values.seed,
    }
    checkpoint = None
    if values.checkpoint:
        identity = {"model": values.model, "seed": values.seed, **facts["settings"], **facts["schedule"]}
        data = job.train.signature_fields(reads_context=True)
        checkpoint = Checkpoint(Path(values.checkpoint).expanduser(), identity | data)
    model, chosen, checks = fit(job.model, job.feed, job.schedule, values.seed, checkpoint)
    if values.save:
        saved.save(model, values.save)

    report = _scored(model, job, values)
    parameters, devices = sum(leaf.size for leaf in jax.tree.leaves(model)), job.feed.devices
    device = devices[0].device_kind if len(devices) == 1 else f"{len(devices)} x {devices[0].device_kind}"
    kept = f"val chose step {chosen.step:,}" if job.feed.chooses else "the last weights are scored"
    note = (
        f"{values.model}: {parameters:,} parameters; {checks[-1].step:,} steps in {checks[-1].seconds:.0f} s "
        f"on {device} with seed {values.seed}; {kept}."
    )
    training = facts | {
        "parameters": parameters,
        "device": device,
        "chosen": chosen._asdict(),
        "checks": [check._asdict() for check in checks],
    }
    report = dataclasses.replace(
        report, notes=[*report.notes, note, *job.notes], extras={**report.extras, "training": training}
    )
    print(report)
    if values.json:
        report.save(values.json)
    if job.submit:
        print(job.submit(model))


def _schedule(preset: presets.Preset, values: flags.FlagValues) -> Schedule:
    usual = Schedule(preset.steps or 1, preset.agents, preset.learning_rate, recipe=preset.recipe)
    return dataclasses.replace(usual, **given(values, *SCHEDULE))


def _model(
    settings: dict[str, object], values: flags.FlagValues, random: np.random.Generator
) -> ReferenceModel:
    return saved.build(values.model, settings | given(values, *SETTINGS), random)


def _pedestrian_job(values: flags.FlagValues) -> _Job:
    test_scene = values.test_scene or ("lcas" if values.dataset == "lcas" else "zara1")
    schedule, random = _schedule(presets.PEDESTRIAN[values.model], values), np.random.default_rng(values.seed)
    model = _model({"trained_on": pedestrians.training_rows(test_scene)}, values, random)
    train, val, test = pedestrians.splits(values.data, test_scene)
    feed = pedestrians.feed(train, val, schedule.agents, random)
    return _Job(model, schedule, feed, train, test, pedestrians.protocol)


def _driving_job(values: flags.FlagValues) -> _Job:
    benchmark, preset = driving.BENCHMARKS[values.dataset], presets.DRIVING[values.size or "paper"]
    multi_agent, schedule = bool(values.multi_agent), _schedule(preset, values)
    settings = benchmark.settings(preset.settings, multi_agent=multi_agent)
    model = _model(settings, values, np.random.default_rng(values.seed))
    lanes = model.needs_maps

    # Every split is found and read before the training, which may take days.
    folders = {
        flag: driving.split_folder(values.data, values[flag].value or usual, flag)
        for flag, usual in {"train_split": benchmark.train_split, "val_split": benchmark.val_split}.items()
    }
    if values.submission:
        if not values.submission.lower().endswith(benchmark.submission_suffix):
            raise jaxeval.InputError(f"--submission must end in {benchmark.submission_suffix} for this data")
        split = values.test_split or benchmark.submitted_split or values.val_split or benchmark.val_split
        folders["test_split"] = driving.split_folder(values.data, split, "test_split")

    @functools.cache
    def read(folder: Path, maps: bool) -> jaxeval.Dataset:
        return benchmark.read(folder, maps=maps, multi_agent=multi_agent)

    val = read(folders["val_split"], lanes or "off_road" in values.metrics)
    train, submit = read(folders["train_split"], lanes), None
    if values.submission:
        test = read(folders["test_split"], lanes)
        submit = functools.partial(benchmark.submit, data=test, path=values.submission)

    scenes = schedule.agents + -schedule.agents % jax.local_device_count()
    epochs = values.epochs or (None if values.steps else preset.epochs)
    steps = epochs * driving.steps_in_epoch(train, scenes) if epochs else schedule.steps
    schedule = dataclasses.replace(schedule, steps=steps, agents=scenes)
    feed = driving.feed(train, val, scenes, values.seed, multi_agent=multi_agent)
    notes = {
        "These scenarios are simulated, so the figures say nothing about real traffic.": _is_simulated(val),
        "The model was trained on simulated scenarios.": _is_simulated(train) and not _is_simulated(val),
        "The model was trained on these very scenarios: this is a fit, and no test.": train.hash == val.hash,
    }
    applying = tuple(note for note, applies in notes.items() if applies)
    return _Job(model, schedule, feed, train, val, lambda modes: None, applying, submit)


def _is_simulated(data: jaxeval.Dataset) -> bool:
    return str(data.scene(0).recording[0]).startswith(ID_PREFIX)


def _scored(model: ReferenceModel, job: _Job, values: flags.FlagValues) -> jaxeval.Report:
    """The other heads' reports, if they are asked for, go in `extras`."""
    modes = getattr(model.settings, "modes", 1)
    report = jaxeval.evaluate(model, job.scored, job.protocol(modes), metrics=values.metrics)
    if not (values.heads and isinstance(model, DeMo)):
        return report
    others = {}
    for head, count in (("state", 1), ("mode", modes)):
        predictor = functools.partial(model, head=head)
        vars(predictor).update(needs_maps=model.needs_maps)
        other = jaxeval.evaluate(predictor, job.scored, job.protocol(count))
        print(f"The {head} head:\n{other}\n")
        others[head] = other.to_dict()
    return dataclasses.replace(report, extras={**report.extras, "heads": others})
