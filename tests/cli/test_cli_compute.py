"""--compute."""

import numpy as np
import pytest
from command_line import assert_close, dense_result, error_of, json_of, normal, on_each_device, output_of, random_layer
from safetensors.numpy import save_file

SHAPE = ("--in-modes", "64,64", "--out-modes", "64,64", "--bonds", 16, "--dtype", "bfloat16")
each_format = pytest.mark.parametrize("format", ["fp8-e4m3", "int8"])


@on_each_device
@each_format
def test_bench_checks_the_arithmetic_that_the_plan_names(device, format):
    arguments = (*SHAPE, "--tokens", 1 if device == "cpu" else "1,2048", "--device", device, "--compute", format)
    results = json_of("bench", *arguments, "--check")["results"]
    assert [result["compute"] for result in results] == [
        plan["compute"] for plan in json_of("plan", *arguments)["plans"]
    ]
    assert results[0]["compute"] == "unquantised"
    assert results[-1]["compute"] in (format, "unquantised")
    assert (results[-1]["error"] > 0.01) == (results[-1]["compute"] == format)


@on_each_device
@each_format
def test_run(tmp_path, device, format):
    layer = {key: value / 16 for key, value in random_layer((64, 64), (16, 64), (16,), np.float16).items()}
    x = normal(4 if device == "cpu" else 1024, 4096, dtype=np.float16)
    save_file(layer, tmp_path / "layer")
    np.save(tmp_path / "x.npy", x)
    files = (tmp_path / "layer", "--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy")
    output_of("run", *files, "--device", device, "--compute", format)
    assert_close(np.load(tmp_path / "y.npy"), dense_result(layer, x), 2e-3 if device == "cpu" else 0.07)


def test_other_formats_are_refused():
    assert "fp8-e4m3,int8,nvfp4" in error_of("plan", *SHAPE, "--compute", "fp8-e5m2")
