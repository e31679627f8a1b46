import os

import pytest
import torch
from hypothesis import HealthCheck, settings

import ttfuse
from reference import random_weights

os.environ["TTFUSE_TUNING_CACHE"] = "off"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def pytest_runtest_setup(item):
    torch.manual_seed(0)


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session", params=[pytest.param("cuda", marks=needs_gpu)])
def gpu(request):
    return request.param


@pytest.fixture(params=["unfrozen", "frozen"])
def make_layer(request):
    """Makes each kind of layer from cores and a bias, in a state that takes the fused path."""

    def make(cores, bias=None, ranks=()):
        layer = ttfuse.TTLinear.from_cores(cores, bias, ranks).requires_grad_(False)
        return layer.freeze() if request.param == "frozen" else layer

    return make


@pytest.fixture
def weights(device):
    """Cores and a bias for 96 inputs and 120 outputs, in float32."""
    return random_weights(device=device)
