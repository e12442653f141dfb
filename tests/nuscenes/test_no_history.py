import json

import pytest

import jaxeval


def test_no_predictor_runs_on_ground_truth_that_has_no_history(tmp_path):
    (tmp_path / "ground_truth.json").write_text(json.dumps({"a_s": [[step, 0] for step in range(12)]}))
    with pytest.raises(jaxeval.InputError, match="history"):
        jaxeval.evaluate("constant_velocity", jaxeval.prepare("nuscenes", tmp_path))
