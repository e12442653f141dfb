import dataclasses
import io
import tracemalloc
import zipfile

import numpy as np
import pytest

import jaxeval
from jaxeval import InputError
from jaxeval.data.prediction_files import read_predictions, write_predictions
from jaxeval.data.predictions.rows import MatchedPredictions
from jaxeval.data.predictions.value import Predictions
from tests.data.helpers import as_text, walk, write

IDS = [7, 600, 2**32 + 5]
STEPS = 4
FIELDS = ("recording", "frame", "agent_id", "positions", "probs", "mode_valid", "headings", "scales")


@pytest.fixture(scope="module")
def data():
    rows = [(f, agent, 4e6 + x, 5e5 + y) for i, agent in enumerate(IDS) for f, _, x, y in walk(i, range(7))]
    return jaxeval.prepare("tracks", np.array(rows), dt=0.4, obs_len=2, pred_len=STEPS)


@pytest.fixture(scope="module")
def full(data):
    """Six agents and five modes. Mode m is the truth moved by 0.1 (m + 1)."""
    batch, random = next(data.batches(2)), np.random.default_rng(0)
    scene, _ = np.nonzero(batch.scored)
    truth = batch.to_world(batch.target)[batch.scored]
    return Predictions(
        "p",
        batch.recording[scene],
        batch.frame[scene],
        batch.agent_id[batch.scored],
        truth[:, None] + 0.1 * np.arange(1, 6)[:, None, None],
        probs=random.dirichlet(np.ones(5), 6),
        headings=random.uniform(-3, 3, (6, 5, STEPS)),
        scales=random.uniform(1, 2, (6, 5, STEPS, 2)),
    )


def arrays_of(predictions):
    return {name: array for name in FIELDS if (array := getattr(predictions, name)) is not None}


def take(predictions, rows):
    return Predictions("p", **{name: array[rows] for name, array in arrays_of(predictions).items()})


def matched(predictions, data):
    return MatchedPredictions(predictions, data).for_batch(next(data.batches(2)))


def saved(tmp_path, **arrays):
    np.savez_compressed(tmp_path / "p.npz", **{name: a for name, a in arrays.items() if a is not None})
    return tmp_path / "p.npz"


HEADER = "Frame,ID,Mode,Step,X,Y,Prob,Heading,scale_x,scale_y"


def points_of(p, first=0):
    return [
        (
            p.frame[n],
            p.agent_id[n],
            k + first,
            t + first,
            *p.positions[n, k, t],
            p.probs[n, k],
            p.headings[n, k, t],
            *p.scales[n, k, t],
        )
        for n, k, t in np.ndindex(p.headings.shape)
    ]


def test_npz_round_trip(tmp_path, data, full):
    full = dataclasses.replace(
        full, mode_valid=np.tri(6, 5, dtype=bool), agent_id=full.agent_id.astype(object)
    )
    write_predictions(tmp_path / "p.NPZ", full)
    np.testing.assert_equal(arrays_of(read_predictions(tmp_path / "p.NPZ", data)), arrays_of(full))
    with pytest.raises(InputError, match=r"written as \.npz"):
        write_predictions(tmp_path / "p.csv", full)


def test_an_npz_keeps_the_stride_and_that_agents_were_predicted_together(tmp_path, data, full):
    sparse = Predictions(
        "p", full.recording, full.frame, full.agent_id, full.positions[:, :, 1::2], stride=2, joint=True
    )
    write_predictions(tmp_path / "p.npz", sparse)
    found = read_predictions(tmp_path / "p.npz", data)
    assert (found.stride, found.joint, found.positions.shape[2]) == (2, True, 2)


def test_one_mode_and_one_recording_may_be_left_unsaid(tmp_path, data, full):
    path = saved(
        tmp_path,
        frame=full.frame,
        agent_id=full.agent_id,
        positions=full.positions[:, 0],
        headings=full.headings[:, 0],
    )
    found = read_predictions(path, data)
    assert (found.positions.shape, found.headings.shape) == ((6, 1, STEPS, 2), (6, 1, STEPS))
    assert found.recording.tolist() == ["tracks"] * 6


def test_several_recordings_must_be_named(tmp_path, full):
    table = {"scene": list("aabb"), "frame": [0, 1] * 2, "id": [1] * 4, "x": [0] * 4, "y": [0] * 4}
    data = jaxeval.prepare("tracks", table, dt=1, obs_len=1, pred_len=1)
    with pytest.raises(InputError, match=r"needs a recording for each row.*a and b"):
        read_predictions(write(tmp_path / "p.csv", "0,1,1,5,5\n"), data)
    path = write(tmp_path / "p.csv", "scene,frame,id,step,x,y\nb,0,1,1,2,0\na,0,1,1,1,0\n")
    assert matched(read_predictions(path, data), data)["positions"][:, 0, 0, 0, 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positions": None}, "has no positions"),
        ({"probabilities": np.ones(6)}, "holds 'probabilities', which is none of"),
        ({"agent_id": np.array([{}] * 6)}, "Python objects, which are never loaded"),
        ({"positions": np.zeros((6, 5, STEPS, 2), complex)}, "positions cannot have the type complex"),
        ({"positions": np.zeros((6, 5, STEPS, 3))}, r"positions has shape \(6, 5, 4, 3\)"),
        ({"positions": np.float32(1)}, r"positions has shape \(\)"),
        ({"positions": np.zeros((6, 5, 3, 2))}, "agent 7 of scene tracks at frame 1 has 3 steps, expected 4"),
        ({"probs": np.ones((6, 1))}, r"probs has shape \(6, 1\), expected \(6, 5\)"),
        ({"positions": np.zeros((6, 10_001, STEPS, 2), np.int8)}, "10,001 modes"),
    ],
)
def test_faulty_npz(tmp_path, data, full, changes, message):
    arrays = {"frame": full.frame, "agent_id": full.agent_id, "positions": full.positions} | changes
    with pytest.raises(InputError, match=message):
        read_predictions(saved(tmp_path, **arrays), data)


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-40], lambda b: b[:500] + bytes(60) + b[560:]]
)
def test_damaged_npz(tmp_path, data, full, damage):
    path = saved(tmp_path, **arrays_of(full))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="cut off"):
        read_predictions(path, data)


def test_declared_sizes_are_checked_before_anything_is_unpacked(tmp_path, data):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 1, 4, 2)}
    )
    with zipfile.ZipFile(tmp_path / "lying.npz", "w") as archive:
        archive.writestr("positions.npy", header.getvalue())
        archive.writestr("agent_id.npy", header.getvalue())
    packed = saved(
        tmp_path, agent_id=np.zeros(10**6, np.int8), positions=np.zeros((10**6, STEPS, 2), np.int8)
    )
    many_modes = np.zeros((5000, 100, STEPS, 2), np.int8)
    np.savez_compressed(tmp_path / "modes.npz", agent_id=np.zeros(5000, np.int8), positions=many_modes)
    tracemalloc.start()
    for path, message in (
        (tmp_path / "lying.npz", "declares the shape"),
        (packed, "predicts 1,000,000 agents"),
        (tmp_path / "modes.npz", "predicts 5,000 agents, and the data scores 6"),
    ):
        with pytest.raises(InputError, match=message):
            read_predictions(path, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6


@pytest.mark.parametrize(("name", "first"), [("p.csv", 0), ("p.tsv", 1), ("p.parquet", 1)])
def test_a_long_table_in_any_order_equals_the_arrays(tmp_path, data, full, name, first):
    rows = points_of(full, first)
    rows = [rows[i] for i in np.random.default_rng(1).permutation(len(rows))]
    if name == "p.parquet":
        pytest.importorskip("pandas").DataFrame(rows, columns=HEADER.split(",")).to_parquet(tmp_path / name)
    else:
        write(tmp_path / name, as_text(rows, HEADER).replace(",", "\t" if name == "p.tsv" else ","))
    np.testing.assert_equal(matched(read_predictions(tmp_path / name, data), data), matched(full, data))


def test_a_table_may_give_agents_different_numbers_of_modes(tmp_path, data, full):
    found = read_predictions(write(tmp_path / "p.csv", as_text(points_of(full)[:-STEPS], HEADER)), data)
    assert found.mode_valid.sum(axis=1).tolist() == [5, 5, 5, 5, 5, 4]


def test_predictions_for_timed_tracks_name_the_time(tmp_path):
    data = jaxeval.prepare("tracks", np.array(walk(1, 1.7e9 + 0.1 * np.arange(3))), obs_len=2, pred_len=1)
    path = write(tmp_path / "p.csv", "time;id;step;x;y\n1700000000,1;1;1;3,25;0,375\n")
    assert matched(read_predictions(path, data), data)["positions"][0, 0].tolist() == [[[2, 0]]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda rows: rows[:-1],
            "line 118: agent 4294967301 of scene tracks at frame 2 has 3 steps, expected 4",
        ),
        (lambda rows: [*rows, rows[1]], r"line 122: agent 7 .* more than once \(first at .*line 3\)"),
        (
            lambda rows: [*rows, (*rows[0][:3], 5, *rows[0][4:])],
            "line 122: step is 5, and the data has steps 1 to 4",
        ),
        (lambda rows: [rows[0], (*rows[1][:6], 0.99, *rows[1][7:]), *rows[2:]], r"line 3: prob is 0\.99"),
        (lambda rows: [(*rows[0][:4], "nan", *rows[0][5:]), *rows[1:]], "line 2: x is empty or not finite"),
        (lambda rows: [(1, i, i, *rows[0][3:]) for i in range(2000)], "2,000 agents and 2,000 modes in only"),
    ],
)
def test_faulty_tables(tmp_path, data, full, change, message):
    with pytest.raises(InputError, match=message):
        read_predictions(write(tmp_path / "p.csv", as_text(change(points_of(full, 1)), HEADER)), data)


@pytest.mark.parametrize("id_type", [np.int64, float, str])
def test_rows_are_matched_by_id_and_recentred_in_float64(data, full, id_type):
    shuffled = take(dataclasses.replace(full, agent_id=full.agent_id.astype(id_type)), [4, 2, 5, 0, 3, 1])
    batch = next(data.batches(2))
    error = (matched(shuffled, data)["positions"] - batch.target[:, :, None])[batch.scored]
    np.testing.assert_allclose(
        error, np.broadcast_to(0.1 * np.arange(1, 6)[:, None, None], error.shape), atol=1e-6
    )


def with_nan(predictions):
    positions = predictions.positions.copy()
    positions[1, 4, 2, 0] = np.nan
    return dataclasses.replace(predictions, positions=positions)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda p: take(p, [0, 2, 3, 4, 5]),
            "no prediction for agent 600 of scene tracks at frame 1.*--windows",
        ),
        (
            lambda p: take(p, [0, 0, 1, 2, 3, 4, 5]),
            "predicts agent 7 of scene tracks at frame 1 more than once",
        ),
        (
            lambda p: dataclasses.replace(take(p, [*range(6), 0]), frame=np.append(p.frame, 9)),
            "agent 7 of scene tracks at frame 9, which is not among",
        ),
        (lambda p: dataclasses.replace(p, frame=None), "needs a frame for each row"),
        (
            lambda p: Predictions("p", p.recording, p.frame, p.agent_id, p.positions[:, :, 1:]),
            "3 steps, expected 4",
        ),
        (with_nan, "agent 600 of scene tracks at frame 1 has positions that are not finite"),
        (lambda p: dataclasses.replace(p, scales=-p.scales), "agent 7 .* has negative scales"),
        (
            lambda p: dataclasses.replace(p, mode_valid=np.ones((6, 3), bool)),
            r"mode_valid has shape \(6, 3\)",
        ),
        (lambda p: dataclasses.replace(p, mode_valid=np.tri(6, 5, -1, bool)), "agent 7 .* has no valid mode"),
        (lambda p: dataclasses.replace(p, positions=p.positions - [4e6, 5e5]), "probably in a local frame"),
    ],
)
def test_predictions_must_cover_the_data_exactly(data, full, change, message):
    with pytest.raises(InputError, match=message):
        MatchedPredictions(change(full), data)


def test_filler_under_a_masked_mode_is_allowed(data, full):
    masked = dataclasses.replace(with_nan(full), mode_valid=np.tri(6, 5, dtype=bool))
    assert matched(masked, data)["mode_valid"].sum() == 20
