"""The values on which an encoding can go wrong, and how to get their codes."""

import torch

import ttfuse

ALL_BYTES = torch.arange(256, dtype=torch.uint8)
E2M1_VALUES = torch.tensor([sign * size for sign in (1.0, -1.0) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])
SCALE_SHAPES = [(1, 1), (127, 3), (128, 4), (129, 5), (300, 18)]  # Around the swizzle's tile of 128 x 4.


def as_bytes(tensor):
    return tensor.view(torch.uint8).cpu()


def assert_same_bits(found, expected):
    found = found.cpu()
    assert torch.equal(found.isnan(), expected.isnan())
    assert torch.equal(found[~found.isnan()].view(torch.int32), expected[~expected.isnan()].view(torch.int32))


def hard_values(grid):
    """Every finite value, every tie between two, and the floats on either side of each."""
    grid = grid[grid.isfinite()].unique()
    points = torch.cat([grid, (grid[1:] + grid[:-1]) / 2, torch.tensor([0.0, -0.0])])
    return torch.cat([points, points.nextafter(grid[0]), points.nextafter(grid[-1])])


def unscaled_codes(values, format, device):
    """An NVFP4 block with a 6 in it has the scale 1."""
    blocks = torch.cat([values[:, None], torch.full((len(values), 15), 6.0)], 1).to(device)
    codes = as_bytes(ttfuse.quantize_matrix(blocks, format, torch.ones(1, device=device)).codes)[:, 0]
    return codes & 0xF if format == "nvfp4" else codes
