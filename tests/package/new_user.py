"""The main job from an installed wheel. scripts/package-check runs it with a read-only home and no compiler."""

import os
import shutil
import subprocess
from importlib.resources import files

import torch
from safetensors.torch import load_file, save_file

import ttfuse

assert not os.access(os.environ["HOME"], os.W_OK)
assert shutil.which("c++") is None
assert files("ttfuse").joinpath("py.typed").is_file()

layer, x = ttfuse.TTLinear(768, 3072, max_rank=8), torch.randn(8, 768)
layer(x).sum().backward()
assert all(core.grad.any() for core in layer.cores)
expected = x @ layer.to_dense(4).T + layer.bias
torch.testing.assert_close(layer.freeze()(x, active_rank=4), expected)

save_file({**layer.state_dict(), "x": x}, "a layer")
subprocess.run(["ttfuse", "run", "a layer", "--input", "a layer", "--output", "y", "--rank", "4"], check=True)
torch.testing.assert_close(load_file("y")["y"], expected)
subprocess.run(["ttfuse", "tune", "a layer", "--tokens", "8"], check=True)  # It warns that it cannot save.
print("It works with PyTorch", torch.__version__)
