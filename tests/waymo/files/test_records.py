import gzip
import struct
import tracemalloc

import numpy as np
import pytest

from benchmarks.waymo import synthetic
from benchmarks.waymo.plain import read_plainly
from benchmarks.waymo.synthetic import write_records
from jaxeval.errors import InputError
from jaxeval.waymo.files.messages import MESSAGES
from jaxeval.waymo.files.records import frame, masked_crc
from jaxeval.waymo.files.scenarios import read_scenarios
from jaxeval.waymo.files.states import COLUMNS, decode_states
from tests.waymo.helpers import INDICES, MASK, TRACKS, TYPES, VALID, example_message, rough_arrays

ARRAYS = rough_arrays(2, 2, agents=5)
ARRAYS[MASK][:] = True
FIRST, SECOND = synthetic.scenario_id(0), synthetic.scenario_id(1)


@pytest.fixture
def messages():
    return list(synthetic.scenario_messages(ARRAYS))


@pytest.fixture
def path(tmp_path, messages):
    return write_records(tmp_path / "val.tfrecord-00000-of-00001", messages)


def test_the_checksum_is_crc32c():
    assert masked_crc(b"123456789") == (0x2507C60D + 0xA282EAD8) % 2**32  # 0xE3069283, rotated


@pytest.mark.parametrize("as_example", [False, True])
def test_records_give_back_their_arrays(path, as_example):
    if as_example:
        write_records(path, [example_message(ARRAYS, number) for number in range(2)])
    scenarios = list(read_scenarios(path.parent))
    assert [scenario.scenario_id for scenario in scenarios] == [FIRST, SECOND]
    for number, scenario in enumerate(scenarios):
        np.testing.assert_array_equal(scenario.states, ARRAYS[TRACKS][number])
        np.testing.assert_array_equal(scenario.valid, ARRAYS[VALID][number])
        np.testing.assert_array_equal(scenario.object_type, ARRAYS[TYPES][number])
        np.testing.assert_array_equal(scenario.object_id, synthetic.object_ids(np.arange(5)))
        assert sorted(scenario.to_predict) == sorted(ARRAYS[INDICES][number].ravel())


@pytest.mark.parametrize("layouts", [1, 5, 200])
@pytest.mark.parametrize("oddity", [b"", b"\x58\x81\x00", b"\x7a\x02hi", b"\x58\x00"])
def test_any_encoding_of_a_state_decodes_as_protobuf_does(layouts, oddity):
    """Fields in any order, absent or repeated; a two-byte bool; an unknown field."""
    rng = np.random.default_rng(layouts)
    orders = [rng.choice([*COLUMNS, "height", "valid"], rng.integers(10)) for _ in range(layouts)]
    message = MESSAGES["ObjectState"]
    states = [
        b"".join(
            message(**{name: True if name == "valid" else rng.normal()}).SerializeToString()
            for name in orders[rng.integers(layouts)]
        )
        + oddity * (rng.random() < 0.2)
        for _ in range(300)
    ]
    parsed = [message.FromString(state) for state in states]
    columns, valid = decode_states(states, "")
    assert columns.tolist() == [[getattr(state, name) for name in COLUMNS] for state in parsed]
    assert valid.tolist() == [state.valid for state in parsed]


def test_a_malformed_state_is_refused():
    with pytest.raises(InputError, match="here: a state is not a well-formed"):
        decode_states([b"\x58\x01", b"\x58\x81"], "here")


def test_real_records_match_a_plain_loop(real_data):
    for file in (real_data / "waymo/real/scenarios").iterdir():
        (scenario,), ((states, valid),) = read_scenarios(file), read_plainly(file)
        np.testing.assert_array_equal(scenario.states, states)
        np.testing.assert_array_equal(scenario.valid, valid)


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-2], f"record 1 .* cut off .* last good scenario is '{FIRST}'"),
        (lambda data: data[:-900], f"record 1 .* cut off .* last good scenario is '{FIRST}'"),
        (lambda data: data + b"abc", "record 2 .* cut off within its header"),
        (lambda data: flip(data, 60), r"record 0 \(at byte 0\) has a bad CRC on its content"),
        (lambda data: flip(data, 12), "bad CRC on its content"),
        (lambda data: flip(data, 3), "bad CRC on its length"),
        (gzip.compress, "uncompressed TFRecord"),
        (lambda data: data * 2, f"scenario '{FIRST}' is repeated"),
        (lambda data: b"", "is empty"),
        (lambda data: frame(b"\xff\xff"), "record 0 is not a well-formed"),
        (lambda data: frame(b""), "neither a Scenario nor a Waymo tf.Example"),
    ],
)
def test_damage_is_named(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{path.name}.*{message}"):
        list(read_scenarios(path))


def test_a_huge_length_is_refused_before_allocating(path):
    length = struct.pack("<Q", 5 << 30)
    path.write_bytes(length + struct.pack("<I", masked_crc(length)) + b"little")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="claims a length of 5,368,709,120 bytes"):
            list(read_scenarios(path))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def never_valid(message):
    for state in message.tracks[message.tracks_to_predict[0].track_index].states:
        state.valid = False


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.tracks[2].states.pop(), "object 1014 has 90 states, but object 1000 has 91"),
        (lambda m: m.tracks_to_predict.add(track_index=5), "track_index 5, which points to no"),
        (lambda m: m.tracks_to_predict.add(track_index=-1), "track_index -1"),
        (lambda m: m.tracks_to_predict.extend(m.tracks_to_predict[:1]), r"object \d+ more than"),
        (lambda m: setattr(m.tracks[1], "id", 1000), "object 1000 more than once"),
        (lambda m: setattr(m.tracks[1].states[0], "heading", np.nan), "object 1007 has NaN"),
        (lambda m: setattr(m.tracks[1].states[0], "center_x", 1e300), "object 1007 .* in state 0"),
        (lambda m: m.ClearField("tracks"), "has 0 tracks"),
        (never_valid, r"object \d+ is to be predicted but is never valid"),
    ],
)
def test_bad_scenarios_are_named(path, messages, change, message):
    change(messages[1])
    with pytest.raises(InputError, match=f"{path.name}: scenario '{SECOND}'.*{message}"):
        list(read_scenarios(write_records(path, messages)))


def test_a_folder_without_records_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no"):
        list(read_scenarios(tmp_path))
