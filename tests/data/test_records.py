import pytest

import jaxeval
from jaxeval import registry
from jaxeval.cli.main import main
from jaxeval.data.readers import simulated


@pytest.mark.parametrize(
    ("declared", "flag"), [({"file_names": ("lap*.json",)}, "json=Lap7.json"), ({}, "table=a.csv")]
)
def test_results_are_kept_off_the_files_of_another_packages_data_set(
    tmp_path, monkeypatch, request, declared, flag
):
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(registry._added.cache_clear)
    jaxeval.register(jaxeval.DatasetRecord("laps", "laps", lambda data: simulated.read(None), **declared))
    with pytest.raises(SystemExit, match="would be read as data"):
        main(["benchmark", "--dataset=laps", "--data=.", f"--{flag}"])
