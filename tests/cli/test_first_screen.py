import json

import numpy as np

import jaxeval
from jaxeval.cli.main import main
from jaxeval.protocols.measures import MEASURES
from jaxeval.results.metric_names import METRICS


def test_the_plain_command_prints_eight_lines_and_the_rest_on_request(tmp_path, capsys):
    main(["benchmark"])
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) <= 8 and "no heading" not in printed
    assert all(part in printed for part in ("constant_velocity, compiled", "is simulated", "signature: "))
    main(["benchmark", "--definitions", f"--json={tmp_path / 'r.json'}"])
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("ADE: mean distance", "no heading: 963", "error by horizon"))
    assert "best-FDE" not in printed
    assert "ADE" in json.loads((tmp_path / "r.json").read_text())["definitions"]


def test_what_is_wrong_or_withheld_stays_on_the_first_screen():
    target, last = np.zeros((2, 3, 12, 2)), np.zeros((2, 3, 2))
    pred = target[:, :, None].copy()
    pred[0, 0] = np.nan
    printed = str(jaxeval.protocol("eth_ucy").tally(pred, target, last_position=last).report())
    assert "non finite agents: 1" in printed and "Left out of AHE and FHE" in printed


def test_the_help_groups_the_flags_and_lists_every_metric(run_python):
    assert sorted(" ".join(METRICS.values()).split()) == sorted(MEASURES)
    script = (
        "import sys; from jaxeval.cli.main import main; main(['compare', '--help']); "
        "assert not {'jax', 'numpy'} & set(sys.modules)"
    )
    done = run_python("-c", script)
    assert done.returncode == 0, done.stderr
    sections = dict(section.split(":\n", 1) for section in done.stdout.split("\n\n")[2:])
    for title, flag in (("Input", "seeds"), ("Data", "dataset"), ("Scoring", "rules"), ("Results", "html")):
        assert f"  --{flag} " in sections[title]
    assert all(name in sections["Every name for --metrics"] for name in MEASURES)
