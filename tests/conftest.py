import gc

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# With so many libraries loaded, frequent collections are a large part of the time.
gc.set_threshold(200_000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
