"""Forecasts with no ids, in the order of Social-GAN's loader."""

import numpy as np
import pytest

import jaxeval
from benchmarks.cases.pedestrian_data import loaded_scenes
from jaxeval import InputError
from jaxeval.cli.main import main
from jaxeval.data.readers.eth_ucy import TEST_RECORDINGS
from tests.data.test_subsets import CV, three_folds


def read(path, data, positions, **options):
    np.save(path, positions)
    return jaxeval.read_predictions(path, data, row_order="social_gan", **options)


@pytest.mark.parametrize(("fold", "direction"), [("eth", 1), ("zara1", 1), ("univ", -1)])
def test_the_order_is_that_of_the_loader(real_data, tmp_path, fold, direction):
    files = [real_data / f"eth_ucy/{name}.txt" for name in TEST_RECORDINGS[fold][::direction]]
    scenes = [scene[0].swapaxes(1, 2) for scene in loaded_scenes(files, fit_curves=False)]
    truth = np.concatenate(scenes)[:, 8:]
    data = jaxeval.prepare("eth_ucy", real_data / "eth_ucy", windows="social_gan", test_scene=fold)
    path, random = tmp_path / "p.npy", np.random.default_rng(0)
    assert jaxeval.evaluate(read(path, data, truth), data).rows[fold].metrics["ADE"] < 1e-4

    still = np.concatenate(scenes)[:, 7:8].repeat(12, axis=1)
    for bad_model in (still, truth + 3, truth + random.normal(0, 1, truth.shape), 4 * truth - 3 * still):
        np.testing.assert_array_equal(read(path, data, bad_model).frame, read(path, data, truth).frame)
    for wrong in (
        np.concatenate([scenes[i] for i in random.permutation(len(scenes))])[:, 8:],
        np.concatenate([scene[::-1] for scene in scenes])[:, 8:],
        np.roll(truth, 1, axis=0),
    ):
        with pytest.raises(InputError, match="not in the loader's order"):
            read(path, data, wrong)
    with pytest.raises(InputError, match="relative to the agent"):
        read(path, data, truth - still)


def test_a_file_for_all_folds_or_for_each_and_a_subset(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = three_folds("prepared", windows="social_gan")
    whole = jaxeval.predict(CV, data)
    blocks = {name: whole.positions[whole.recording == name] for name in ("w", "s2", "s1", "n")}
    for view in (data, data.select(first=9)):
        expected = jaxeval.evaluate(CV, view).rows["average"].metrics["ADE"]
        found = jaxeval.evaluate(read("all.npy", view, np.concatenate(list(blocks.values()))), view)
        assert found.rows["average"].metrics["ADE"] == pytest.approx(expected, rel=1e-5)
    for fold, names in {"north": ["n"], "south": ["s2", "s1"]}.items():
        np.savez(fold, np.concatenate([blocks[name] for name in names]))
    main(
        ["score", "--data=prepared", "--predictions={test_scene}.npz", "--row_order=social_gan", "--first=9"]
    )
    assert f"{expected:.3f}" in capsys.readouterr().out

    with pytest.raises(InputError, match="--row_order=social_gan"):
        jaxeval.read_predictions("north.npz", data)
    with pytest.raises(InputError, match=r"35 in north.*\{test_scene\}"):
        read("p.npy", data, blocks["n"])
    with pytest.raises(InputError, match="put its axes"):
        read("p.npy", data, blocks["n"][:, 0].swapaxes(0, 1))
    with pytest.raises(InputError, match="--windows=social_gan"):
        read("p.npy", three_folds(), whole.positions)
    with pytest.raises(InputError, match="Python objects"):
        read("p.npy", data, np.array([None]))
