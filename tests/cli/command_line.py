"""Runs the built programs, and makes layers and expected results with NumPy alone."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

REPO = Path(__file__).resolve().parents[2]
os.environ["TTFUSE_TUNING_CACHE"] = "off"


def execute(*arguments, program="ttfuse", **options):
    command = [REPO / "build/bin" / program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def output_of(*arguments, **options):
    done = execute(*arguments, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def json_of(*arguments):
    return json.loads(output_of(*arguments, "--json"))


def error_of(*arguments, **options):
    done = execute(*arguments, **options)
    assert done.returncode in (1, 2), "expected an error, and not a signal"
    assert done.stdout == ""
    return done.stderr


HAS_GPU = json_of("plan", "--in-features", 4, "--out-features", 4)["device"] != "cpu"
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not HAS_GPU, reason="no GPU"))]
)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def random_layer(in_modes=(4, 3, 5), out_modes=(2, 7, 3), bonds=(3, 5), dtype=np.float32):
    shapes = zip((1, *bonds), out_modes, in_modes, (*bonds, 1), strict=True)
    layer = {f"cores.{k}": normal(*shape, dtype=dtype) for k, shape in enumerate(shapes)}
    return layer | {"bias": normal(int(np.prod(out_modes)), dtype=dtype)}


def named(name, layer):
    return {f"{name}.{key}": tensor for key, tensor in layer.items()}


def dense_result(layer, x, rank=None):
    weight = np.ones((1, 1, 1))
    for k in range(sum(key.startswith("cores.") for key in layer)):
        weight = np.einsum("oia,apjb->opijb", weight, layer[f"cores.{k}"][:rank, :, :, :rank])
        weight = weight.reshape(weight.shape[0] * weight.shape[1], -1, weight.shape[-1])
    return x.astype(np.float64) @ weight[:, :, 0].T + layer.get("bias", 0)


def assert_close(found, expected, bound=1e-5):
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) <= bound * np.linalg.norm(expected)
