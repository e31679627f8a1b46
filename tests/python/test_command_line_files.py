"""The command line on files as PyTorch writes them."""

import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import ttfuse
from reference import assert_linear, random_weights

TTFUSE = Path(__file__).parents[2] / "build/bin/ttfuse"
X_DTYPES = [torch.float32, torch.float16, torch.bfloat16]


@pytest.mark.parametrize("core_dtype", [torch.float64, *X_DTYPES])
@pytest.mark.parametrize("x_dtype", X_DTYPES)
def test_a_state_dict_of_any_type_runs_on_x_of_any_type(tmp_path, device, core_dtype, x_dtype):
    cores, bias = random_weights(dtype=core_dtype)
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(96), ttfuse.TTLinear.from_cores(cores, bias))
    x = torch.randn(2, 5, 96).to(x_dtype)
    save_file(model.state_dict(), tmp_path / "model", {"format": "pt"})
    save_file({"x": x}, tmp_path / "x")
    subprocess.run([TTFUSE, "run", "model", "--input=x", "--output=y", "--device", device], cwd=tmp_path, check=True)
    assert_linear(load_file(tmp_path / "y")["y"], x, cores, bias)
