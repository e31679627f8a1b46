"""Random layers, and the dense float64 product that every result is compared with."""

import math

import torch

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}
IN_FEATURES, OUT_FEATURES = 96, 120


def random_weights(in_modes=(4, 3, 8), out_modes=(5, 4, 6), bonds=(6, 8), dtype=torch.float32, device="cpu"):
    shapes = zip((1, *bonds), out_modes, in_modes, (*bonds, 1), strict=True)
    cores = [torch.randn(shape) / math.sqrt(shape[0] * shape[2]) for shape in shapes]
    return [core.to(device, dtype) for core in cores], torch.randn(math.prod(out_modes)).to(device, dtype)


def exact(tensor):
    return tensor.to("cpu", torch.float64)


def dense(cores, rank=None):
    """W from its definition: block (o, i) of the matrix so far gains one core's modes at a time."""
    weight = torch.ones(1, 1, 1, dtype=torch.float64)
    for core in cores:
        grown = torch.tensordot(weight, exact(core)[: weight.shape[2], :, :, :rank], dims=1)
        rows, columns, out_mode, in_mode, _ = grown.shape
        weight = grown.transpose(1, 2).reshape(rows * out_mode, columns * in_mode, -1)
    return weight[:, :, 0]


def linear(x, cores, bias=None, rank=None):
    return exact(x) @ dense(cores, rank).T + (0 if bias is None else exact(bias))


def assert_close(found, expected, least_norm=0.0):
    assert found.shape == expected.shape
    error = (exact(found) - expected).norm()
    assert error <= TOLERANCES[found.dtype] * max(expected.norm(), least_norm)


def assert_linear(y, x, cores, bias=None, rank=None):
    assert (y.dtype, y.device) == (x.dtype, x.device)
    # A result of a few elements can cancel by chance, so the error is also measured against its usual size.
    usual = linear(exact(x) ** 2, [exact(core) ** 2 for core in cores], rank=rank).sum().sqrt()
    assert_close(y, linear(x, cores, bias, rank), usual)


def linear_of(weight):
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], device=weight.device, dtype=weight.dtype)
    linear.weight.data = weight.detach()
    return linear


def relative_error(found, expected):
    return ((exact(found) - exact(expected)).norm() / exact(expected).norm()).item()
