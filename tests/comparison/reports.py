"""Reports made from plain arrays, whose tables are computed by a plain loop."""

import dataclasses

import numpy as np

from jaxeval.results.report import Column, Members, Report, Row, ScoredData

ADE = Column("ADE", "m", "agents", "mean distance")
JADE = Column("JADE_20", "m", "scenes", "a scene's mean ADE")
# The number of windows in each of 44 tracks: a few long ones hold most, as in ETH's test set.
UNEQUAL = np.repeat([1, 2, 3, 4, 5, 12, 18, 20, 40, 90], [12, 11, 5, 3, 3, 3, 2, 2, 2, 1])


def report_of(values, agent_id, frame, *, recording="r", row="all", column=ADE, dataset="tracks", **slices):
    values = np.asarray(values, float)
    agents = {"row": row, "recording": recording, "frame": frame, "agent_id": agent_id, **slices}
    agents = {name: np.broadcast_to(array, values.shape) for name, array in agents.items()}
    scenes = {}
    places = zip(*(agents[name].tolist() for name in ("row", "recording", "frame")), strict=True)
    scene = np.array([scenes.setdefault(place, len(scenes)) for place in places])

    def summary(members):
        by_scene = dict(zip(scene[members], values[members], strict=True))
        counted = list(by_scene.values()) if column.over == "scenes" else values[members]
        return Row(len(by_scene), members.sum(), {column.key: np.mean(counted)}, {column.key: len(counted)})

    rows = {name: summary(agents["row"] == name) for name in dict.fromkeys(agents["row"].tolist())}
    if len(rows) > 1:
        rows["average"] = Row.average(list(rows.values()), list(rows))
    for name in slices:
        for label in np.unique(agents[name]):
            members = Members(name, label)
            rows[f"{name}/{label}"] = dataclasses.replace(summary(agents[name] == label), members=members)
    per_agent = {"scene": scene, **agents, column.key: values}
    return Report({"protocol": "test"}, [column], rows, per_agent=per_agent, data=ScoredData(dataset, "", 20))


def tracks(sizes, random, spread=1000):
    """Each window's track and frame."""
    track = np.repeat(np.arange(len(sizes)), sizes)
    step = np.concatenate([np.arange(size) for size in sizes])
    return track, 10 * (random.integers(spread, size=len(sizes))[track] + step)


def independent(values, **options):
    return report_of(values, 0, 0, recording=np.arange(len(values)).astype(str), **options)
