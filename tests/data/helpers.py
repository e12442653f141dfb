"""Small tables, and plain float64 views of prepared data."""

import numpy as np

from jaxeval.data.catalogue import prepare_source
from jaxeval.data.recording import Recording
from jaxeval.data.windows import windowed


def walk(agent, frames, speed=1.0):
    """Rows of frame, id, x, y on a curve that is the agent's own."""
    return [(f, agent, agent + speed * 0.25 * i, 0.5 * agent - 0.125 * i * i) for i, f in enumerate(frames)]


def recording(rows, **options):
    table = np.array(rows, float)
    ids = table[:, 1].astype(int)
    return Recording.from_rows("r", table[:, 0], ids, table[:, 2:], where="row {}".format, **options)


def cut(rows, stride=None, **options):
    source = windowed({"all": [recording(rows, stride=stride)]}, dataset="d", version="v", dt=0.4, **options)
    return prepare_source(source)


def as_text(rows, header="frame,id,x,y"):
    return "\n".join([*([header] if header else []), *(",".join(map(str, row)) for row in rows)]) + "\n"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def agents_of(data):
    """{(recording, frame, id): (scored, [steps, 2] in the file's coordinates with NaN where not valid)}."""
    found = {}
    for batch in data.batches(64):
        valid = np.concatenate([batch.observed.valid, batch.target_valid], axis=2)
        points = batch.to_world(np.concatenate([batch.observed.position, batch.target], axis=2))
        points[~valid] = np.nan
        for scene, slot in np.argwhere(valid.any(axis=2)):
            key = batch.recording[scene].item(), batch.frame[scene].item(), batch.agent_id[scene, slot].item()
            found[key] = bool(batch.scored[scene, slot]), points[scene, slot]
    return found


def constant_velocity_table(data):
    """For each row of the results: scenes, agents, ADE and FDE, by plain NumPy."""
    sums = np.zeros((len(data.info.rows), 4))
    for batch in data.select(context=False).batches(256):
        past, valid = batch.observed.position[batch.scored].astype(float), batch.valid[batch.scored]
        ahead = np.arange(1, data.info.pred_len + 1)[:, None]
        forecast = past[:, -1:] + ahead * (past[:, -1:] - past[:, -2:-1])
        error = np.linalg.norm(forecast - batch.target[batch.scored], axis=-1)
        steps, row = valid.sum(axis=1), batch.row[np.nonzero(batch.scored)[0]]
        np.add.at(sums[:, 0], batch.row[batch.index >= 0], 1)
        per_agent = [steps > 0, (error * valid).sum(axis=1) / steps, error[np.arange(len(steps)), steps - 1]]
        np.add.at(sums[:, 1:], row, np.transpose(per_agent))
    sums[:, 2:] /= sums[:, 1:2]
    return dict(zip(data.info.rows, sums.tolist(), strict=True))
