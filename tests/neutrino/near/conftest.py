import pytest

from nfconstraint.neutrino.near import NearDetector


@pytest.fixture(scope="package")
def near():
    return NearDetector.simulated(30_000, seed=5)
