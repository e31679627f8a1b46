"""The four example operators, through torch.ops."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import ttfuse  # noqa: F401 - it registers the operators

ops = torch.ops.ttfuse
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
# Some end just past a vector, a word of marks and a GPU tile, and some are long enough for several threads.
SHAPES = [(), (0,), (3, 0, 2), (1,), (67,), (8193,), (300, 1), (5, 1, 7), (2, 3, 17, 9), (2,) * 8, (3, 211, 401)]


def sparse(shape, dtype, device, density=0.5):
    return (torch.randn(shape) * (torch.rand(shape) < density)).to(device, dtype)


def views(x):
    """The same values packed, one element past an aligned address, and with gaps."""
    shifted = x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)
    return [x.clone(), shifted, x.new_empty(*x.shape, 2)[..., 0].copy_(x)]


def added(x, value):
    return (x.float() + value).to(x.dtype)


def wrapped(x, pads):
    for back, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True), 1):
        kept = x.narrow(-back, max(-before, 0), x.shape[-back] + min(before, 0) + min(after, 0))
        index = torch.arange(-max(before, 0), kept.shape[-back] + max(after, 0), device=x.device)
        x = kept.index_select(-back, index % max(kept.shape[-back], 1))
    return x


@each_dtype
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_add_scalar_matches_pytorch(device, dtype, shape):
    x = sparse(shape, dtype, device)
    for view, block_size in zip(views(x), (256, 1024, 33), strict=True):
        assert torch.equal(ops.add_scalar(view, 1.5, block_size), x + 1.5)
        assert ops.add_scalar_(view, -0.1, block_size) is None
        assert torch.equal(view, added(x, -0.1))


@each_dtype
def test_channels_last_stays_so(device, dtype):
    x = sparse((2, 3, 4, 5), dtype, device).contiguous(memory_format=torch.channels_last)
    y = ops.add_scalar(x, 2)
    assert y.stride() == x.stride()
    assert torch.equal(y, x + 2)
    ops.add_scalar_(x, 2)
    assert torch.equal(x, y)


def test_adding_in_place_is_seen_by_autograd(device):
    weight, x = torch.ones(3, device=device, requires_grad=True), torch.ones(3, device=device)
    loss = (weight * x).sum()
    ops.add_scalar_(x, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        fresh = torch.ones(3, device=device)
        ops.add_scalar_(fresh, 1)
        assert fresh.tolist() == [2, 2, 2]


@each_dtype
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_nonzero_matches_pytorch(device, dtype, shape):
    for density in (0, 0.02, 0.5, 1):
        x = sparse(shape, dtype, device, density)
        for view in views(x):
            indices, count = ops.nonzero(view)
            assert (indices.dtype, count.dtype, count.shape) == (torch.int32, torch.int64, ())
            assert torch.equal(indices, x.nonzero().int())
            assert count == len(indices)


@each_dtype
def test_nonzero_counts_nan_and_subnormals_but_not_negative_zero(device, dtype):
    x = torch.tensor([-0.0, math.nan, 0, torch.finfo(dtype).smallest_normal / 4, -math.inf], dtype=dtype, device=device)
    assert ops.nonzero(x)[0].flatten().tolist() == [1, 3, 4]


def test_nonzero_counts_behind_a_long_queue_and_from_many_threads(gpu):
    def check(seed):
        mask = torch.rand(300, 1000, generator=torch.Generator().manual_seed(seed)) < seed / 16
        # x belongs to this stream, or another thread could reuse its memory while a kernel here still reads it.
        with torch.cuda.stream(torch.cuda.Stream()):
            x = mask.to(gpu, torch.float32)
            torch.cuda._sleep(seed * 10**6)
            return torch.equal(ops.nonzero(x)[0].cpu(), mask.nonzero().int())

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, range(16)))


def test_nonzero_with_several_tiles_to_a_chunk(gpu):
    x = sparse((4099, 8191), torch.float16, gpu, 0.1)
    assert torch.equal(ops.nonzero(x)[0], x.nonzero().int())


@each_dtype
@pytest.mark.parametrize(
    ("shape", "pads"),
    [
        ((2, 3, 7), (2, 7)),
        ((3, 211, 401), (1, 2, 3, 4)),
        ((2, 2, 4, 5, 6), (1, 0, 0, 0, 2, 3)),
        ((2, 3, 9, 8), (-2, 3, 1, -4)),
        ((0, 3, 4), (1, 1)),
    ],
    ids=str,
)
def test_circular_pad_matches_pytorch(device, dtype, shape, pads):
    x = sparse(shape, dtype, device, 1)
    assert ops.circular_pad_tactics(x, pads) == [256, 1024]
    for view, tactic in zip(views(x), (0, 256, 1024), strict=True):
        assert torch.equal(ops.circular_pad(view, pads, tactic=tactic), functional.pad(x, pads, "circular"))


@settings(max_examples=150)
@given(st.data())
def test_circular_pad_wraps_any_trailing_dimensions(device, data):
    shape = data.draw(st.lists(st.integers(1, 5), max_size=5))
    pads = []
    for size in reversed(shape[data.draw(st.integers(0, len(shape))) :]):
        before = data.draw(st.just(0) | st.integers(1 - size, 7))
        pads += [before, data.draw(st.just(0) | st.integers(1 - size - min(before, 0), 7))]
    x = sparse(shape, data.draw(st.sampled_from([torch.float32, torch.float16])), device, 1)
    assert torch.equal(ops.circular_pad(x, pads), wrapped(x, pads))


def test_circular_pad_past_32_bit_indices(gpu):
    x = torch.randn(2**15 + 1, 2**15, dtype=torch.float16, device=gpu)
    assert torch.equal(ops.circular_pad(x, (3, 1, 1, 0)), wrapped(x, (3, 1, 1, 0)))


def test_they_can_be_captured_on_a_side_stream(gpu):
    def steps(x):
        y = ops.circular_pad(ops.add_scalar(x, 1), (1, 2))
        ops.add_scalar_(y, 2)
        return y

    x, graph = torch.zeros(3, 5, device=gpu), torch.cuda.CUDAGraph()
    steps(x)
    with torch.cuda.graph(graph):
        y = steps(x)
    x.copy_(torch.arange(15.0).view(3, 5))
    graph.replay()
    assert torch.equal(y, wrapped(x + 3, (1, 2)))


@each_dtype
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("add_scalar", (1.5,)), ("add_scalar_", (1.5, 64)), ("nonzero", ()), ("circular_pad", ([1, 2],))],
)
def test_opcheck(device, dtype, name, arguments):
    x = sparse((2, 3, 4, 5), dtype, device)
    for layout in (torch.contiguous_format, torch.channels_last):
        torch.library.opcheck(getattr(ops, name).default, (x.contiguous(memory_format=layout), *arguments))


def test_one_compiled_graph_serves_every_size(device):
    def steps(x):
        y = ops.circular_pad(x, [1, 2])
        ops.add_scalar_(y, 1)
        return ops.nonzero(y)[0] * 2

    compiled = torch.compile(steps, backend="aot_eager", dynamic=True, fullgraph=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in [(3, 5), (7, 4)]:
            x = torch.randint(-1, 1, shape, device=device).float()
            assert torch.equal(compiled(x), steps(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: ops.add_scalar(x.double(), 1),
            r"ttfuse::add_scalar: the inputs are \(float64\), expected \(float32\)",
        ),
        (lambda x: ops.add_scalar(x.bool(), 1), "x has dtype Bool"),
        (lambda x: ops.add_scalar(x, 1, 2048), "block_size is 2048, expected 1 to 1024"),
        (lambda x: ops.add_scalar_(x[0].expand(2, 3), 1), "copy_"),
        (lambda x: ops.nonzero(x.view(1, 1, 1, 1, 1, 1, 1, 2, 3)), "at most 8 dimensions"),
        (lambda x: ops.nonzero(x[0, 0].expand(2**16, 2**15)), r"fewer than 2\^31 elements"),
        (lambda x: ops.circular_pad(x, [1]), r"pads is \[1\], expected up to 8 pairs"),
        (lambda x: ops.circular_pad(x, [1] * 6), r"x has shape \[2, 3\], which leaves pads"),
        (lambda x: ops.circular_pad(x, [-3, 1]), "nothing to repeat"),
        (lambda x: ops.circular_pad(x, [-2, -2]), "nothing to repeat"),
        (lambda x: ops.circular_pad(x, [2**62, 2**62]), "does not fit in 64 bits"),
        (lambda x: ops.circular_pad(x, [1, 1], tactic=7), "the tactic is 7, expected 0, 256 or 1024"),
    ],
)
def test_bad_calls_name_the_cause(device, call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(2, 3, device=device))
