import csv
import gzip
import json

import jax
import numpy as np
import pytest

import jaxeval
from jaxeval import AgentType
from jaxeval.cli.main import main
from tests.av2.samples import PROBS, agents_of, assert_close, fan

HEADER = "TIMESTAMP,TRACK_ID,OBJECT_TYPE,X,Y,CITY_NAME"


def sequence(seed=0, steps=50):
    """Rows with an uneven clock, a track with holes, one that leaves and one that comes after the present."""
    random = np.random.default_rng(seed)
    times = 3.16e8 + random.uniform(0.01, 0.4, 50).cumsum()
    seen = {
        ("av", "AV"): range(50),
        ("holes", "OTHERS"): range(seed % 3, 50, 3),
        ("m", "AGENT"): range(50),
        ("early", "OTHERS"): range(7),
        ("coming", "OTHERS"): range(20, 50),
    }
    paths = {track: 4000 + random.normal(0.5, 0.2, (50, 2)).cumsum(axis=0) for track in seen}
    return [
        [times[step], *track, *paths[track][step], ("MIA", "PIT")[seed % 2]]
        for step in range(steps)
        for track in seen
        if step in seen[track]
    ]


def text_of(rows):
    return "\n".join([HEADER, *(",".join(map(str, row)) for row in rows), ""])


def write(folder, *sequences):
    folder.mkdir(parents=True, exist_ok=True)
    for number, rows in enumerate(sequences, 1):
        (folder / f"{number}.csv").write_bytes((rows if isinstance(rows, str) else text_of(rows)).encode())
    return folder


def assert_equals_a_plain_loop(folder):
    wanted = {}
    for path in folder.rglob("*.csv"):
        rows = list(csv.DictReader(path.read_text().splitlines()))
        times = sorted({float(row["TIMESTAMP"]) for row in rows})
        for row in rows:
            _, points = wanted.setdefault((path.stem, row["TRACK_ID"]), (row, np.full((50, 2), np.nan)))
            points[times.index(float(row["TIMESTAMP"]))] = row["X"], row["Y"]
    wanted = {key: track for key, track in wanted.items() if np.isfinite(track[1][:20]).any()}
    found = agents_of(jaxeval.prepare("av1", folder))
    assert found.keys() == wanted.keys()
    for key, (row, points) in wanted.items():
        batch, at = found[key]
        observed = batch.observed
        position = np.concatenate([observed.position[at], batch.target[at]]) + batch.origin[at[0]]
        position[~np.concatenate([observed.valid[at], batch.target_valid[at]])] = np.nan
        np.testing.assert_allclose(position, points, rtol=0, atol=2e-5)
        assert batch.scored[at] == observed.to_predict[at] == (at[1] == 0) == (row["OBJECT_TYPE"] == "AGENT")
        assert (
            observed.is_ego[at]
            == (observed.agent_type[at] == AgentType.VEHICLE)
            == (row["OBJECT_TYPE"] == "AV")
        )
        assert ("MIA", "PIT")[batch.groups["city"][at]] == row["CITY_NAME"]
    return found


def test_generated_sequences_over_several_chunks(tmp_path):
    assert_equals_a_plain_loop(write(tmp_path, *map(sequence, range(35))))
    data = jaxeval.prepare("av1", tmp_path)
    assert [data.scene(index).recording[0] for index in (1, 9, 34)] == ["2", "10", "35"]


def test_real_sequences_have_the_devkits_tracks(real_data):
    found = assert_equals_a_plain_loop(real_data / "av1/val")
    for name, wanted in json.loads((real_data / "av1/expected_csv.json").read_text())["sequences"].items():
        batch, (scene, slot) = found[name, wanted["agent"]]
        valid = batch.observed.valid[scene]
        assert valid.any(axis=1).sum() == wanted["tracks_in_history"]
        assert valid[:, -1].sum() == wanted["tracks_at_present"]
        assert batch.origin[scene].tolist() == wanted["present"]
        np.testing.assert_allclose(batch.to_world(batch.target)[scene, slot, -1], wanted["last"], 0, 1e-5)


def test_the_official_values_from_a_predictor_and_from_a_file(real_data, tmp_path):
    wanted = json.loads((real_data / "av1/expected_csv.json").read_text())
    data = jaxeval.prepare("av1", real_data / "av1")
    batch = next(data.batches(10, one_shape=True))
    np.savez(
        tmp_path / "six.npz",
        recording=batch.recording.astype(int),
        agent_id=batch.agent_id[:, 0],
        positions=fan(batch.to_world(batch.observed.position[:, 0]), 30),
        probs=np.tile(PROBS, (10, 1)),
    )

    def by_command(command, model):
        main([command, "--dataset=av1", f"--data={real_data}/av1", model, f"--json={tmp_path}/out.json"])
        return json.loads((tmp_path / "out.json").read_text())["results"]["all"]["metrics"]

    report = jaxeval.evaluate("constant_velocity", data)
    for found in (report.rows["all"].metrics, by_command("benchmark", "--predictor=constant_velocity")):
        assert_close(
            found, wanted["constant_velocity"], {key: f"{key}_1" for key in ("minADE", "minFDE", "MR")}
        )
    report = jaxeval.evaluate(jaxeval.read_predictions(tmp_path / "six.npz", data), data)
    for found in (report.rows["all"].metrics, by_command("score", f"--predictions={tmp_path}/six.npz")):
        for depth, values in wanted["six_modes"].items():
            assert_close(found, values, {key: f"{key}_{depth[1]}" for key in values})


def test_the_future_changes_nothing_that_a_predictor_sees(tmp_path):
    rows, history = sequence(), sequence(steps=20)
    moved = [[time + 1, *ids, x + 90, -y, city] for time, *ids, x, y, city in rows[len(history) :]]
    moved = [row for row in moved if row[1] != "holes"] + [[moved[-1][0], "a", "OTHERS", 0, 0, "MIA"]]
    usual, *others = (
        jaxeval.prepare("av1", write(tmp_path / str(number), version)).scene(0)
        for number, version in enumerate([rows, history + moved, history])
    )
    for other in others:
        assert not np.array_equal(usual.target, other.target)
        jax.tree.map(np.testing.assert_array_equal, usual.observed, other.observed)


def test_a_root_that_holds_the_splits(tmp_path, run_python):
    root = tmp_path / "root"
    write(root / "train/data", *map(sequence, range(3)))
    write(root / "val/data", sequence(3), sequence(4))
    write(root / "test_obs/data", sequence(steps=20))
    (root / "val/Argoverse-Terms_of_Use.txt").touch()
    (root / "val/data/3.csv.bak").touch()
    val = jaxeval.prepare("av1", root)
    assert (len(val), val.info.notes[1:]) == (2, ("Files that were not read: data/3.csv.bak.",))
    assert len(jaxeval.prepare("av1", root / "train/data", split="train")) == 3
    test = jaxeval.prepare("av1", root, split="test")
    assert jaxeval.predict("constant_velocity", test).positions.shape == (1, 1, 30, 2)
    with pytest.raises(jaxeval.InputError, match="test split"):
        jaxeval.evaluate("constant_velocity", test)
    with pytest.raises(jaxeval.InputError, match="no folder train"):
        jaxeval.prepare("av1", root / "val", split="train")
    with pytest.raises(jaxeval.InputError, match="different splits"):
        jaxeval.prepare("av1", tmp_path)
    write(root / "val/copy", sequence())
    with pytest.raises(jaxeval.InputError, match="sequence 1 is in both"):
        jaxeval.prepare("av1", root)
    (root / "val/copy/1.csv").unlink()
    done = run_python("-m", "data_prep.av1", "--data=root", "--out=out")
    assert done.returncode == 0, done.stderr
    assert [len(jaxeval.load(tmp_path / "out" / split)) for split in ("train", "val", "test")] == [3, 2, 1]


def signature(folder, **options):
    return jaxeval.prepare("av1", folder, **options).signature_fields(reads_context=False)


def test_the_signature_covers_the_context_even_where_it_is_left_out(tmp_path):
    rows = sequence()
    usual = write(tmp_path / "usual", rows)
    assert list(agents_of(jaxeval.prepare("av1", usual, context=False))) == [("1", "m")]
    assert signature(usual, context=False) == signature(usual)
    rows[0][3] += 1
    one, other = (jaxeval.prepare("av1", folder) for folder in (usual, write(tmp_path / "moved", rows)))
    assert one.signature_fields(reads_context=True) != other.signature_fields(reads_context=True)


SAVED = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "line ends": lambda text: text.replace("\n", "\r\n"),
    "no last line end": str.rstrip,
    "empty rows": lambda text: text.replace("\n", "\n\n", 3),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "letter case": str.lower,
    "title": lambda text: "Sequence 2\n" + text,
    "quotes and spaces": lambda text: text.replace(",m,", ',"m",').replace(",AV,", ", AV,"),
    "an index": lambda text: "".join(f"{i - 1 if i else ''},{row}\n" for i, row in enumerate(text.split())),
    "sorted by track": lambda _: text_of(sorted(sequence(1)[::-1], key=lambda row: row[1])),
    "a row twice": lambda text: text + text.split()[5] + "\n",
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_saved_another_way_gives_the_same_data(tmp_path, way):
    clean = write(tmp_path / "clean", sequence(), sequence(1))
    saved = write(tmp_path / "saved", sequence(), SAVED[way](text_of(sequence(1))))
    one, other = (jaxeval.prepare("av1", folder) for folder in (clean, saved))
    assert one.signature_fields(reads_context=True) == other.signature_fields(reads_context=True)
    assert agents_of(one).keys() == agents_of(other).keys()


def test_a_compressed_file_is_read(tmp_path):
    (tmp_path / "1.csv.gz").write_bytes(gzip.compress(text_of(sequence()).encode()))
    assert signature(tmp_path / "1.csv.gz") == signature(write(tmp_path / "plain", sequence()))


def with_cell(row, column, value):
    rows = sequence()
    rows[row][column] = value
    return rows


@pytest.mark.parametrize(
    ("damaged", "fault"),
    [
        ("", "2.csv has no rows"),
        (HEADER + "\n", "2.csv has no rows"),
        (text_of(sequence())[:-30], r"2.csv, line 155: 4 columns"),
        (text_of(sequence()).replace(",X,", ",Z,"), "2.csv, line 1: no column for X"),
        (sequence(steps=31), "2.csv has 31 distinct timestamps"),
        (sequence(steps=20), "2.csv has 20 timestamps, and the split's first sequence 50"),
        (with_cell(5, 3, "north"), "2.csv, line 7: X is 'north'"),
        (with_cell(5, 4, "nan"), "2.csv, line 7: track m has an empty or infinite Y"),
        (with_cell(5, 0, ""), "2.csv, line 7: track m has an empty or infinite TIMESTAMP"),
        (with_cell(3, 1, ""), "2.csv, line 5: track with no id"),
        (with_cell(3, 1, "x" * 300), "300 characters in a name in .*2.csv"),
        (with_cell(3, 1, "holes"), "2.csv, line 3: track holes is in two places"),
        (with_cell(3, 2, "CAR"), "2.csv, line 5: track early has an OBJECT_TYPE"),
        (with_cell(5, 2, "OTHERS"), "2.csv, line 7: track m changes its OBJECT_TYPE"),
        (sequence()[:5] + sequence()[6:], "2.csv, line 6: the AGENT has no row at TIMESTAMP"),
        (text_of(sequence()).replace("AGENT", "OTHERS"), "2.csv has 0 AGENT tracks"),
        (text_of(sequence()).replace("AV", "AGENT"), "2.csv has 2 AGENT tracks"),
    ],
    ids=lambda value: value if isinstance(value, str) and "csv" in value else "",
)
def test_a_damaged_file_is_refused_by_name_and_row(tmp_path, damaged, fault):
    with pytest.raises(jaxeval.InputError, match=fault):
        jaxeval.prepare("av1", write(tmp_path, sequence(1), damaged, sequence(2)), context=False)
