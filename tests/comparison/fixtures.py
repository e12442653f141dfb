import pytest

import jaxeval


@pytest.fixture(scope="session")
def crowd():
    return jaxeval.prepare("simulated", frames=200)


@pytest.fixture(scope="session")
def baselines(crowd):
    names = "constant_velocity", "linear", "sampled_constant_velocity"
    return {name: jaxeval.evaluate(name, crowd, per_agent=True) for name in names}
