"""Run by the tests as `on_hosts.py PORT HOSTS HOST FOLDER...`: each folder's report, as JSON lines."""

import json
import sys

import jax

import jaxeval


def sampler(observed, steps, key):
    """Unlike a baseline itself, this is traced as any user's predictor is."""
    return jaxeval.baselines.sampled_constant_velocity(observed, steps, key)


if __name__ == "__main__":
    port, hosts, host, *folders = sys.argv[1:]
    if int(hosts) > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, int(hosts), int(host), coordinator_bind_address=address)
    for folder in folders:
        report = jaxeval.evaluate(sampler, jaxeval.load(folder), batch_size=4, per_agent=True)
        results, key = report.to_dict()["results"], report.columns[0].key
        estimate = jaxeval.intervals(report, resamples=100)["all"][key]
        assert estimate.units >= 9
        results["all"]["metrics"] |= {"units": estimate.units, "kept": len(report.per_agent[key])}
        print("report", json.dumps(results))
