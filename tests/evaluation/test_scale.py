"""Several devices and several hosts give one device's numbers, in memory that does not follow the data."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import jaxeval
from benchmarks.waymo import synthetic
from tests.waymo.helpers import rough_arrays


def same(expected):
    return pytest.approx(expected, rel=1e-6, abs=1e-6, nan_ok=True)


def test_every_way_of_sharding_a_tally_agrees(run_python):
    done = run_python("-m", "tests.evaluation.on_devices", JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")
    assert done.returncode == 0, done.stderr
    for name, ways in json.loads(done.stdout).items():
        expected = ways.pop("one device")
        assert len(ways) >= 2
        for way, found in ways.items():
            assert found == same(expected), (name, way)


def test_one_device_four_devices_and_two_hosts_agree(run_python, tmp_path):
    crowd = jaxeval.prepare("simulated", frames=72, out=tmp_path / "crowd")
    records = synthetic.write_records(
        tmp_path / "val.tfrecord", synthetic.scenario_messages(rough_arrays(0, 9))
    )
    waymo = jaxeval.prepare("waymo", records, out=tmp_path / "waymo")
    assert len(crowd) % 2 == len(waymo) % 2 == 1
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]

    def reports(devices, hosts=1, host=0):
        variables = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
        done = run_python(
            "-m", "tests.evaluation.on_hosts", port, hosts, host, crowd.path, waymo.path, **variables
        )
        assert done.returncode == 0, done.stderr
        lines = [
            json.loads(line.partition(" ")[2])
            for line in done.stdout.splitlines()
            if line.startswith("report")
        ]
        return {
            (index, name, key): value
            for index, rows in enumerate(lines)
            for name, row in rows.items()
            for key, value in {"scenes": row["scenes"], "agents": row["agents"], **row["metrics"]}.items()
        }

    with ThreadPoolExecutor(2) as pool:
        expected, on_four = pool.map(reports, (1, 4))
        on_hosts = list(pool.map(lambda host: reports(2, 2, host), (0, 1)))
    assert expected[0, "all", "agents"] == crowd.agent_count
    assert expected[1, "all", "soft_mean_average_precision"] is not None
    for found in (on_four, *on_hosts):
        assert found == same(expected)


@pytest.mark.may_skip
@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_ten_times_the_data_is_read_in_the_same_memory(run_python, tmp_path):
    script = """
import sys, jaxeval
data = jaxeval.load(sys.argv[1])
assert sum(batch.scored.sum() for batch in data.batches(32)) == data.agent_count
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    stores = [jaxeval.prepare("simulated", frames=n, out=tmp_path / str(n)).path for n in (1000, 10_000)]
    small, large = (1024 * int(run_python("-c", script, store).stdout) for store in stores)
    assert large - small < sum(file.stat().st_size for file in stores[1].rglob("*.npy")) / 8
