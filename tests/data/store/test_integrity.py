"""Damage to prepared data is refused by the file's name, and the signature covers what a run reads."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pytest

import jaxeval
from jaxeval.data.catalogue import prepare_source
from jaxeval.data.readers import simulated


@pytest.fixture(scope="module")
def crowd():
    return jaxeval.prepare("simulated", frames=600)


@pytest.fixture
def folder(crowd, tmp_path):
    return shutil.copytree(crowd.path, tmp_path / "crowd")


def flip(path, byte, bit=0):
    with path.open("r+b") as file:
        file.seek(byte)
        value = file.read(1)[0]
        file.seek(byte)
        file.write(bytes([value ^ 1 << bit]))


def test_a_flipped_bit_in_any_file_is_refused_by_its_name(folder):
    random, paths = np.random.default_rng(0), sorted(folder.rglob("*.npy"))
    assert len(paths) > 30
    for path in paths:
        byte, bit = random.integers(path.stat().st_size), random.integers(8)
        flip(path, byte, bit)
        with pytest.raises(jaxeval.InputError, match=f"{re.escape(str(path))} is damaged"):
            for multi_agent in (False, True):
                data = jaxeval.load(folder).select(multi_agent=multi_agent)
                assert data.agent_count and list(data.batches(512))
        flip(path, byte, bit)


@pytest.mark.parametrize(
    "options", [{}, {"seed": 1}, {"context": False}, {"context": False, "seed": 2}], ids=str
)
def test_every_way_of_reading_checks_the_rows_that_it_reads(folder, options):
    path = folder / "agents_32" / "target.npy"
    stored, scored = np.load(path, mmap_mode="r"), np.flatnonzero(np.load(path.with_name("role.npy")) == 3)
    assert stored.nbytes > 2**19  # smaller files are checked whole
    for row in np.random.default_rng(0).choice(scored, 5):
        byte = stored.offset + (row + 1) * stored[0].nbytes - 1
        flip(path, byte)
        with pytest.raises(jaxeval.InputError, match=r"target\.npy is damaged"):
            list(
                jaxeval.load(folder)
                .select(context=options.get("context"))
                .batches(2, seed=options.get("seed"))
            )
        flip(path, byte)


def test_damage_after_a_first_epoch_is_noticed(folder):
    data = jaxeval.load(folder)
    assert jaxeval.evaluate("constant_velocity", data).rows["all"].metrics["ADE"] == pytest.approx(
        0.772, abs=1e-3
    )
    flip(folder / "agents_32" / "target.npy", 200_003, 6)
    with pytest.raises(jaxeval.InputError, match=r"target\.npy is damaged"):
        jaxeval.evaluate("constant_velocity", data)


def test_a_sound_file_under_another_name_is_refused(folder):
    shutil.copy(folder / "agents_32" / "velocity.npy", folder / "agents_32" / "position.npy")
    with pytest.raises(jaxeval.InputError, match=r"position\.npy is damaged"):
        list(jaxeval.load(folder).batches(512))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda fields: fields.pop("files"), "the key 'files' is missing"),
        (lambda fields: fields.pop("format"), "not JSON with the format"),
        (lambda fields: fields.pop("format_version"), "format_version None"),
        (lambda fields: fields["info"].pop("dt"), "a key or a value was changed"),
        (lambda fields: fields["info"].update(dt=0.5), "a key or a value was changed"),
    ],
)
def test_a_changed_manifest_is_named_with_the_cause(folder, change, cause):
    fields = json.loads((folder / "manifest.json").read_text())
    change(fields)
    (folder / "manifest.json").write_text(json.dumps(fields))
    with pytest.raises(jaxeval.InputError, match=rf"manifest\.json.*{cause}"):
        jaxeval.load(folder)
    with pytest.raises(jaxeval.InputError, match="another folder"):
        (folder / "notes.txt").touch()
        jaxeval.prepare("simulated", frames=60, out=folder)


def moved_context(chunk):
    return {"position": chunk.position + np.float32(1) * (chunk.role == 1)[:, None, None]}


@pytest.mark.parametrize(
    "change",
    [
        moved_context,
        lambda chunk: {"heading": np.ones(chunk.valid.shape)},
        lambda chunk: {"velocity": np.ones((len(chunk.role), 8, 2))},
        lambda chunk: {"agent_type": np.full(len(chunk.role), jaxeval.AgentType.BUS)},
    ],
)
def test_the_signature_covers_what_the_hash_of_scored_tracks_does_not(change):
    source = simulated.read(None, frames=60)
    chunks = list(source.chunks)
    plain, changed = (
        prepare_source(dataclasses.replace(source, chunks=version))
        for version in (chunks, [dataclasses.replace(chunk, **change(chunk)) for chunk in chunks])
    )
    assert plain.hash == changed.hash
    assert plain.signature_fields(reads_context=True) != changed.signature_fields(reads_context=True)


def test_leaving_out_the_context_shows_just_where_it_can_change_a_number(split):
    whole, bare = (jaxeval.prepare("av2", split, context=context) for context in (True, False))
    assert whole.signature_fields(reads_context=False) == bare.signature_fields(reads_context=False)
    assert whole.signature_fields(reads_context=True) != bare.signature_fields(reads_context=True)
