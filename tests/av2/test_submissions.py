import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxeval
from jaxeval.av2 import check_submission, read_predictions, write_submission
from tests.av2.samples import PROBS, forecast_arrays, submission_rows, write_rows, write_split
from tests.data.predictions.helpers import refusal

TIED = np.array([0.1, 0.2, 0.2, 0.1, 0.2, 0.2])


@pytest.fixture
def arrays(tracks):
    return forecast_arrays(tracks, multi_agent=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "submission.parquet"


def assert_holds(predictions, arrays):
    order = np.argsort(-arrays["probs"][0], kind="stable")
    assert predictions.agent_id.tolist() == arrays["track_id"].tolist()
    np.testing.assert_array_equal(predictions.positions, arrays["positions"][:, order])
    np.testing.assert_allclose(predictions.probs, arrays["probs"][:, order], 0, 1e-10)


@pytest.mark.parametrize("probs", [PROBS, TIED, np.eye(6)[2]])
def test_worlds_stay_paired_in_reading_and_writing(tracks, data, path, probs):
    arrays = forecast_arrays(tracks, multi_agent=True, probs=probs)
    assert_holds(check_submission(write_rows(path, submission_rows(arrays)), data, multi_agent=True), arrays)
    write_submission(path, **arrays)
    assert_holds(check_submission(path, data, multi_agent=True), arrays)


def test_row_order_and_column_types_change_nothing(arrays, path):
    arrays["positions"] = arrays["positions"].astype(np.float32)
    table = pa.Table.from_pylist(submission_rows(arrays))
    types = [
        pa.large_string(),
        pa.string(),
        pa.float64(),
        pa.large_list(pa.float32()),
        pa.list_(pa.float64(), 60),
    ]
    table = table.cast(pa.schema(zip(table.column_names, types, strict=True)))
    pq.write_table(table.take(np.random.default_rng(0).permutation(len(table))), path, row_group_size=7)
    assert_holds(read_predictions(path), arrays)


def test_tied_worlds_in_shuffled_rows_are_refused(tracks, path):
    rows = submission_rows(forecast_arrays(tracks, multi_agent=True, probs=TIED))
    np.random.default_rng(0).shuffle(rows)
    with pytest.raises(jaxeval.InputError, match="cannot be paired"):
        read_predictions(write_rows(path, rows))


def test_scenarios_may_have_fewer_modes(tracks, path):
    rows = submission_rows(forecast_arrays(tracks))
    predictions = read_predictions(write_rows(path, [rows[0] | {"probability": 1.0}, *rows[6:]]))
    assert predictions.mode_valid.sum(axis=1).tolist() == [1, 6, 6, 6, 6]
    write_submission(path, predictions)
    assert pq.read_metadata(path).num_rows == 25
    np.testing.assert_array_equal(read_predictions(path).positions, predictions.positions)


def first_track(**columns):
    """Gives the six rows of the first track these values."""
    return lambda rows: (
        [row | {k: v[n] for k, v in columns.items()} for n, row in enumerate(rows[:6])] + rows[6:]
    )


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (
            first_track(predicted_trajectory_x=[[np.nan] * 60] * 6),
            "of scene s0 has positions that are not finite",
        ),
        (
            first_track(predicted_trajectory_y=[[0.0] * 59 + [None]] * 6),
            "s0 has positions that are not finite",
        ),
        (first_track(predicted_trajectory_x=[[0.0] * 10] * 6), "of scene s0 has 10 steps, expected 60"),
        (first_track(probability=[np.nan, *PROBS[1:]]), "s0 has probabilities that are not finite"),
        (first_track(probability=[2, -1, 0, 0, 0, 0]), "outside 0 to 1"),
        (first_track(probability=np.log(PROBS)), "softmax"),
        (first_track(probability=[1] * 6), "sum to 6, not 1"),
        (first_track(probability=PROBS * (1 + 2e-5)), "sum to 1.00002"),
        (first_track(probability=TIED), "other probabilities than the scene's first agent"),
        (first_track(track_id=[None] * 6), "row 1: track_id is empty"),
        (lambda rows: [row | {"track_id": int(row["track_id"])} for row in rows], "track_id must hold text"),
        (lambda rows: [row | {"predicted_trajectory_x": 1.0} for row in rows], "must hold lists of numbers"),
        (lambda rows: [row | {"probability": "high"} for row in rows], "probability must hold numbers"),
        (lambda rows: rows + rows[:6], "of scene s0 has 12 rows: it is repeated"),
        (lambda rows: [rows[0] | {"probability": 0.01}] * 100 + rows[6:], "100 rows"),
        (lambda rows: rows[6:], r"no prediction for agent \d+ of scene s0"),
        (lambda rows: [row for row in rows if row["scenario_id"] != "s3"], "no prediction for .* scene s3"),
        (lambda rows: rows + [row | {"track_id": "AV"} for row in rows[:6]], "predicts agent AV of scene s0"),
        (lambda rows: rows + [row | {"scenario_id": "s9"} for row in rows[:6]], "of scene s9, which is not"),
        (lambda rows: [], "not an Argoverse 2 submission"),
    ],
)
def test_a_faulty_file_is_refused(arrays, data, path, damage, fault):
    with pytest.raises(jaxeval.InputError, match=fault):
        check_submission(write_rows(path, damage(submission_rows(arrays))), data, multi_agent=True)


def test_an_empty_or_foreign_file_is_refused(arrays, path):
    pq.write_table(pa.Table.from_pylist(submission_rows(arrays))[:0], path)
    with pytest.raises(jaxeval.InputError, match="has no rows"):
        read_predictions(path)
    path.write_text("scenario_id,track_id\n")
    with pytest.raises(jaxeval.InputError, match="as parquet"):
        read_predictions(path)


def test_a_file_is_checked_against_a_split_with_no_future(tables, tracks, arrays, tmp_path, path):
    test = write_split(tmp_path / "test", {name: t.filter(t["observed"]) for name, t in tables.items()})
    write_submission(path, **arrays)
    assert len(check_submission(path, test, multi_agent=True).agent_id) == len(arrays["track_id"])
    with pytest.raises(jaxeval.InputError, match="not among the data's scored agents"):
        check_submission(path, test)
    arrays["positions"] -= arrays["positions"][:, :1, :1]
    write_submission(path, **arrays)
    with pytest.raises(jaxeval.InputError, match="local frame"):
        check_submission(path, test, multi_agent=True)


def test_a_submission_is_not_scored_against_another_present(tracks, split, path):
    write_submission(path, **forecast_arrays(tracks))
    with pytest.raises(jaxeval.InputError, match="from timestep 49, and the unitraj windows from 20"):
        check_submission(path, jaxeval.prepare("av2", split, windows="unitraj"))


@pytest.mark.parametrize(
    ("name", "change", "fault"),
    [
        ("positions", lambda a: a[:, :, :30], "30 steps, expected 60"),
        ("positions", lambda a: a[0], r"expected \[agents, modes, steps, 2\]"),
        ("positions", lambda a: a * np.nan, "not finite"),
        ("positions", lambda a: jnp.asarray(a, jnp.bfloat16), "bfloat16 positions"),
        ("probs", np.log, "softmax"),
        ("probs", np.ones_like, "sum to 6"),
        ("probs", lambda a: a[0], "probs has shape"),
        ("probs", lambda a: None, "need probabilities"),
        ("probs", lambda a: np.vstack([a[:1, ::-1], a[1:]]), "other probabilities"),
        ("track_id", lambda a: a[[0, *range(len(a) - 1)]], "more than once"),
        ("track_id", lambda a: [None, *a[1:]], "not None"),
        ("track_id", lambda a: None, "give either"),
    ],
)
def test_the_writer_refuses_and_keeps_the_old_file(arrays, path, name, change, fault):
    path.write_text("old")
    with pytest.raises(jaxeval.InputError, match=fault):
        write_submission(path, **arrays | {name: change(arrays[name])})
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # av2's own use of pandas
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_av2_loads_what_is_written_with_its_worlds_paired(path, dtype):
    official = pytest.importorskip("av2.datasets.motion_forecasting.eval.submission")
    random = np.random.default_rng(0)
    probs = jax.nn.softmax(jnp.asarray(random.integers(0, 3, (60, 6)), dtype))
    positions = jnp.asarray(random.normal(size=(60, 3, 6, 60, 2)), jnp.float32)
    write_submission(
        path,
        scenario_id=[f"s{n // 3}" for n in range(180)],
        track_id=np.arange(180) % 3,
        positions=positions.reshape(180, 6, 60, 2),
        probs=probs.repeat(3, axis=0),
    )
    loaded = official.ChallengeSubmission.from_parquet(path).predictions
    for n, (given, worlds) in enumerate(zip(np.asarray(probs, float), np.asarray(positions), strict=True)):
        order, (found, trajectories) = np.argsort(-given, kind="stable"), loaded[f"s{n}"]
        np.testing.assert_allclose(found, given[order] / given.sum(), 0, 1e-10)
        np.testing.assert_array_equal([trajectories[track] for track in "012"], worlds[:, order])


def test_the_writer_takes_tensors_that_can_hold_the_coordinates(arrays, data, path):
    torch = pytest.importorskip("torch")
    positions = torch.tensor(arrays["positions"], requires_grad=True)
    probs = torch.tensor(arrays["probs"], requires_grad=True).bfloat16()
    write_submission(path, **arrays | {"positions": positions, "probs": probs})
    written = check_submission(path, data, multi_agent=True)
    np.testing.assert_array_equal(written.positions, arrays["positions"][:, np.argsort(-PROBS)])
    np.testing.assert_allclose(written.probs[0], np.sort(PROBS)[::-1], rtol=0.01)
    with pytest.raises(jaxeval.InputError, match="bfloat16 positions cannot hold"):
        write_submission(path, **arrays | {"positions": positions.bfloat16()})


def test_an_npz_is_no_submission(arrays, split, path):
    write_submission(path, **arrays)
    jaxeval.write_predictions(npz := path.with_suffix(".npz"), read_predictions(path))
    flags = "--dataset=av2", f"--data={split}", "--protocol=av2_multi_agent"
    assert "convert it with jaxeval.av2.write_submission" in refusal("check", *flags, f"--predictions={npz}")
