from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ttfuse
from reference import TOLERANCES, exact

PAIRS = [("nvfp4", "nvfp4"), *((a, b) for a in ("fp8-e4m3", "fp8-e5m2") for b in ("fp8-e4m3", "fp8-e5m2"))]
OUT_DTYPES = [torch.float32, torch.float16, torch.bfloat16]
each_kind = pytest.mark.parametrize("format", ["fp8-e4m3", "nvfp4"])


class Case:
    def __init__(self, m, n, k, formats, device):
        self.a = ttfuse.quantize_matrix(torch.randn(m, k, device=device), formats[0])
        self.b = ttfuse.quantize_matrix(torch.randn(n, k, device=device) / k**0.5, formats[1])
        self.operands = {
            "a": self.a.codes,
            "b": self.b.codes,
            "alpha": self.a.scale * self.b.scale,
            "a_scales": self.a.block_scales,
            "b_scales": self.b.block_scales,
        }

    def check(self, c):
        expected = exact(self.a.dequantize()) @ exact(self.b.dequantize()).T
        # A GPU's FP8 sums keep fewer bits than FP32 between promotions.
        limit = max(TOLERANCES[c.dtype], 1e-3 if c.is_cuda and self.a.block_scales is None else 0)
        assert (c.shape, c.device) == (expected.shape, self.a.codes.device)
        assert (exact(c) - expected).norm() <= limit * max(expected.norm(), c.numel() ** 0.5)


@settings(max_examples=60)
@given(
    m=st.sampled_from([0, 1, 2, 3, 4, 5, 17, 64, 131, 300]),
    n=st.sampled_from([0, 1, 7, 16, 48, 100, 264, 1000]),
    blocks=st.sampled_from([1, 2, 3, 17, 70]),
    formats=st.sampled_from(PAIRS[:1] * 2 + PAIRS),
    dtype=st.sampled_from(OUT_DTYPES),
)
def test_every_algorithm_is_right(device, m, n, blocks, formats, dtype):
    case = Case(m, n, blocks * (32 if "nvfp4" in formats else 16), formats, device)
    runner = ttfuse.ScaledGemmRunner(dtype)
    for algo in range(-1, runner.get_num_heuristic_algos(case.a.codes, case.b.codes)):
        c = runner.run_gemm(**case.operands, algo=algo)
        assert c.dtype == dtype
        case.check(c)


def test_fp8_agrees_with_pytorch(device):
    if device == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("PyTorch has no FP8 on this GPU")
    case = Case(48, 64, 256, PAIRS[1], device)
    theirs = torch._scaled_mm(case.a.codes, case.b.codes.T, case.a.scale, case.b.scale, out_dtype=torch.float32)
    ours = ttfuse.ScaledGemmRunner(torch.float32).run_gemm(**case.operands)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-2 if device == "cuda" else 1e-5)


def test_native_fp4_agrees_with_pytorch(gpu):
    if torch.cuda.get_device_capability() < (10, 0):
        pytest.skip("native FP4 needs compute capability 10")
    case = Case(200, 384, 1024, PAIRS[0], gpu)
    a, b = (matrix.codes.view(torch.float4_e2m1fn_x2) for matrix in (case.a, case.b))
    theirs = torch._scaled_mm(a, b.T, case.a.block_scales, case.b.block_scales, out_dtype=torch.bfloat16)
    runner = ttfuse.ScaledGemmRunner()
    assert runner.get_num_heuristic_algos(a, b) > 0
    ours = runner.run_gemm(**case.operands)
    case.check(ours)
    torch.testing.assert_close(ours.float(), theirs.float() * case.operands["alpha"], rtol=2e-2, atol=1e-2)


@each_kind
def test_writes_into_a_part_of_the_callers_buffer(device, format):
    case = Case(5, 24, 64, [format] * 2, device)
    buffer = torch.full((7, 24), torch.nan, dtype=torch.bfloat16, device=device)
    out, version = buffer[1:6], buffer._version
    assert ttfuse.ScaledGemmRunner().run_gemm(**case.operands, out=out) is out
    case.check(out)
    assert buffer[::6].isnan().all()
    assert buffer._version > version


def test_takes_operands_as_users_hold_them(device):
    case = Case(6, 40, 64, PAIRS[0], device)
    held = {
        "a": case.a.codes.view(torch.float4_e2m1fn_x2),
        "b": case.b.codes.T.contiguous().T,
        "alpha": case.operands["alpha"].repeat(2)[1],
        "a_scales": case.a.block_scales.view(torch.uint8),
        "b_scales": case.b.block_scales.view(32, 16),
    }
    runner = ttfuse.ScaledGemmRunner()
    assert torch.equal(runner.run_gemm(**held), runner.run_gemm(**case.operands))


@each_kind
def test_many_threads_and_streams(device, format):
    cases = [Case(m, 256, 2048, [format] * 2, device) for m in (1, 9, 33, 70)]
    runner = ttfuse.ScaledGemmRunner()
    expected = [runner.run_gemm(**case.operands).cpu() for case in cases]

    def repeat(case):
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            return [c.cpu() for c in [runner.run_gemm(**case.operands) for _ in range(10)]]

    with ThreadPoolExecutor(len(cases)) as pool:
        for results, wanted in zip(pool.map(repeat, cases), expected, strict=True):
            assert all(torch.equal(c, wanted) for c in results)


def dense_layer(format, device):
    weight = ttfuse.quantize_matrix(torch.randn(48, 128, device=device), format)
    runner = ttfuse.ScaledGemmRunner()

    def layer(x, out=None):
        a = ttfuse.quantize_matrix(x, format, check_finite=False)
        return runner.run_gemm(
            a.codes, weight.codes, a.scale * weight.scale, a.block_scales, weight.block_scales, out=out
        )

    return layer


@each_kind
def test_a_cuda_graph_follows_its_input_and_alpha(gpu, format):
    layer, x = dense_layer(format, gpu), torch.randn(16, 128, device=gpu)
    layer(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = layer(x)
    x.normal_(std=3)
    graph.replay()
    assert torch.equal(y, layer(x))


@each_kind
def test_compiles_without_a_graph_break(device, format):
    layer = dense_layer(format, device)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for tokens in (5, 130):
        x = torch.randn(tokens, 128, device=device)
        assert torch.equal(compiled(x), layer(x))
    compiled(x, out := torch.empty(130, 48, dtype=torch.bfloat16, device=device))
    assert torch.equal(out, layer(x))


@each_kind
def test_tuning_keeps_its_winner_in_the_cache(device, format, tmp_path, monkeypatch):
    monkeypatch.setenv("TTFUSE_TUNING_CACHE", str(cache := tmp_path / "cache"))
    cache.write_text("ttfuse tuning cache, version 1\nan older winner\t" + ",".join("1" * 16) + "\n")
    case, runner = Case(7, 80, 96, [format] * 2, device), ttfuse.ScaledGemmRunner()
    tuning = runner.tune(case.a.codes, case.b.codes)
    assert tuning.tuned_us <= tuning.first_us
    assert runner.best_algo(case.a.codes, case.b.codes) == tuning.algo
    case.check(runner.run_gemm(**case.operands))
    assert f"n 80, k 96 | {format} x {format} -> bfloat16 | up to 8 rows" in cache.read_text()
    assert "an older winner" in cache.read_text()


def test_bad_calls(device):
    case = Case(128, 16, 64, PAIRS[0], device)
    fp8 = torch.zeros(16, 64, device=device).to(torch.float8_e4m3fn)
    alpha, scales = case.operands["alpha"], case.a.block_scales
    unscaled = {"a_scales": None, "b_scales": None}
    out = torch.zeros(128, 16, dtype=torch.bfloat16, device=device)
    for change, message in [
        ({"a_scales": scales[:-1]}, r"scales of a have shape \[511\], expected \[512\] for 128 x 64 values"),
        ({"a_scales": scales.view(128, 4)}, "pass row-major scales through ttfuse.swizzle_scales"),
        ({"b_scales": scales.float()}, "scales of b have dtype Float"),
        ({"b_scales": None}, "b is nvfp4, expected it with block scales"),
        ({"a": fp8, "b": fp8}, "a is fp8-e4m3, expected it without block scales"),
        ({"a": case.a.codes[:, :24], "b": case.b.codes[:, :24]}, "k is 48, expected a multiple of 32 for nvfp4"),
        ({"a": fp8[:, :40], "b": fp8[:, :40], **unscaled}, "k is 40, expected a multiple of 16 for fp8-e4m3"),
        ({"b": case.b.codes[:, :16]}, "a has k = 64 and b has k = 32"),
        ({"b": fp8}, "a is nvfp4 and b is fp8-e4m3"),
        ({"a": fp8.view(torch.int8), "b": fp8.view(torch.int8), **unscaled}, "a is int8 and b is int8"),
        ({"a": out}, "a has dtype BFloat16, expected codes"),
        ({"a": case.a.codes[0]}, "expected a matrix"),
        ({"alpha": alpha[:0]}, "alpha is empty"),
        ({"alpha": alpha.repeat(2)}, r"alpha has shape \[2\]"),
        ({"alpha": alpha.half()}, "alpha has dtype float16, expected float32"),
        ({"alpha": alpha.to("meta")}, "alpha is on meta"),
        ({"algo": 99}, "the algorithm is 99, expected -1 for the best or 0 to"),
        ({"out": out[1:]}, r"out has shape \[127, 16\], expected \[128, 16\]"),
        ({"out": out.float()}, "out has dtype torch.float32"),
        ({"out": out.T.contiguous().T}, "expected a contiguous tensor"),
        ({"out": case.a.codes.view(torch.bfloat16)}, "c overlaps a"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            ttfuse.ScaledGemmRunner().run_gemm(**case.operands | change)
    with pytest.raises(ValueError, match=r"out_dtype is torch\.float64"):
        ttfuse.ScaledGemmRunner(torch.float64)


@pytest.mark.parametrize("name", ["b", "alpha", "a_scales", "out"])
def test_mixed_devices(gpu, name):
    operands = Case(4, 16, 64, PAIRS[0], gpu).operands | {"out": torch.zeros(4, 16, dtype=torch.bfloat16, device=gpu)}
    with pytest.raises(RuntimeError, match="is on cpu, expected cuda"):
        ttfuse.ScaledGemmRunner().run_gemm(**operands | {name: operands[name].cpu()})
