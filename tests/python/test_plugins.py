"""The TensorRT plugins in the test host. A build without TensorRT's headers has neither."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

import ttfuse
from plugin_host import BUILD, HOST, HWC, HWC8, LINEAR, TT_PLUGIN, Engine, ask, field_of
from reference import IN_FEATURES, OUT_FEATURES, assert_close, assert_linear, exact, linear, random_weights
from ttfuse._tt_operator import codes_of

pytestmark = pytest.mark.skipif(not HOST.exists(), reason="TENSORRT_ROOT was not set for the build")
DTYPES = {torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
FIXTURES = BUILD.parent / "tests/fixtures/ttfuse"
SHAPE = {"in_modes": [4, 3, 8], "out_modes": [5, 4, 6], "max_tt_rank": 8, "bonds": [6, 8]}


def tt_fields(cores, bias=None, **others):
    return {**SHAPE, "cores": torch.cat([core.flatten() for core in cores]), "bias": bias, **others}


def quantized_fields(state_dict):
    codes, quantization = codes_of(state_dict)
    return {**SHAPE, **codes, "quantization": quantization, "bias": state_dict.get("bias")}


def run_checked(engine, tactics=(0,), **options):
    results = engine.run(tactics, **options)
    assert engine.report["allocations"] == 0
    assert (engine.folder / "saved").read_bytes() == (engine.folder / "saved_again").read_bytes()
    return results


def test_the_library_lists_its_creators():
    creators = {tuple(creator["plugin"]): creator["fields"] for creator in ask(step="list")}
    examples = [("ttfuse", name, "1") for name in ("add_scalar", "add_scalar_", "nonzero", "circular_pad")]
    assert list(creators) == [TT_PLUGIN, *examples]
    assert {"in_modes", "out_modes", "max_tt_rank", "active_rank", "cores", "bias"} <= set(creators[TT_PLUGIN])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("rank", "workspace"), [(None, None), (3, None), (3, 2**20)])
def test_the_tt_plugin_runs_every_tactic_at_changing_shapes(tmp_path, device, dtype, rank, workspace):
    cores, bias = random_weights(dtype=dtype)
    calls = [[torch.randn(*size, IN_FEATURES).to(dtype)] for size in [(2, 8), (1, 1), (1, 11), (3, 70), (0, 2), (2, 8)]]
    engine = Engine(tmp_path, TT_PLUGIN, device)
    built = engine.build(tt_fields(cores, bias, active_rank=rank, max_workspace_bytes=workspace), calls)
    assert built["formats"] == [[[name, LINEAR]] * 2 for name in DTYPES.values()]
    assert built["workspace_bytes"] == (workspace or 0)
    tactics = [0, *built["tactics"]]
    assert len(set(tactics)) == len(tactics) > 1
    for results in run_checked(engine, tactics):
        for (y,), (x,) in zip(results, calls, strict=True):
            assert_linear(y, x, cores, bias, rank)


@pytest.mark.parametrize("per_token", [False, True])
def test_the_tt_plugin_follows_a_rank_input(tmp_path, device, per_token):
    cores, bias = random_weights()
    calls = [
        [torch.randn(tokens, IN_FEATURES).half(), torch.randint(1, 10, (tokens,) if per_token else ()).int()]
        for tokens in (9, 1, 9, 60)
    ]
    engine = Engine(tmp_path, TT_PLUGIN, device)
    assert engine.build(tt_fields(cores, bias), calls)["tactics"] == []
    for (y,), (x, ranks) in zip(run_checked(engine)[0], calls, strict=True):
        for rank in ranks.unique().tolist():
            rows = (ranks == rank).expand(len(x))
            assert_linear(y[rows], x[rows], cores, bias, rank)


def test_the_tt_plugin_adds_a_residual_input(tmp_path, device):
    cores, bias = random_weights()
    rank = torch.tensor([3], dtype=torch.int32)
    calls = [[torch.randn(tokens, IN_FEATURES), rank, torch.randn(tokens, OUT_FEATURES)] for tokens in (9, 1, 60)]
    engine = Engine(tmp_path, TT_PLUGIN, device)
    engine.build(tt_fields(cores, bias, activation="relu"), calls)
    for (y,), (x, _, residual) in zip(run_checked(engine)[0], calls, strict=True):
        assert_close(y, (linear(x, cores, bias, 3) + residual).relu())


@pytest.mark.parametrize("format", ["fp8-e4m3", "fp8-e5m2", "int8", "nvfp4"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_quantised_cores_give_the_bits_of_the_loaded_layer(tmp_path, device, format, dtype):
    layer = ttfuse.TTLinear.from_cores(*random_weights(dtype=dtype))
    quantized = ttfuse.quantize(layer, format).state_dict
    layer.load_state_dict(quantized)
    calls = [[torch.randn(tokens, IN_FEATURES).to(dtype)] for tokens in (9, 1)]
    results, sizes = [], []
    for name, fields in [("codes", quantized_fields(quantized)), ("values", tt_fields(layer.cores, layer.bias))]:
        engine = Engine(tmp_path / name, TT_PLUGIN, device)
        engine.build({**fields, "active_rank": 5}, calls)
        results.append(run_checked(engine)[0])
        sizes.append((engine.folder / "saved").stat().st_size)
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert sizes[0] < sizes[1]


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("cores", lambda codes: codes[1:], "cores has 1087 values of int8, but the layer in int8 needs 1088 of int8"),
        ("cores", lambda codes: codes.float(), "cores has 1088 values of float32"),
        ("block_scales", lambda _: None, "block_scales has 0 values"),
        ("bond_scales", lambda scales: scales * torch.inf, "decodes to .*, expected finite codes and scales"),
        ("quantization", lambda _: None, "there are scales, but the field 'quantization' is missing"),
        ("quantization", lambda values: [2, *values[1:]], "has the layout version 2"),
        ("quantization", lambda values: [1, 4, *values[2:]], "has the format 4"),
        ("in_modes", lambda modes: modes[::-1], "quantization describes the layer 4x3x8 -> 5x4x6, .* expected 8x3x4"),
    ],
)
def test_bad_quantised_fields_are_refused(tmp_path, name, damage, message):
    fields = quantized_fields(ttfuse.quantize(ttfuse.TTLinear.from_cores(*random_weights()), "int8").state_dict)
    engine = Engine(tmp_path, TT_PLUGIN)
    with pytest.raises(RuntimeError, match=f"log: QTensorFormerPlugin_TRT: .*{message}"):
        engine.build({**fields, name: damage(fields[name])}, [[torch.ones(2, IN_FEATURES)]]) and engine.run()


@pytest.mark.parametrize("compute", ["fp8-e4m3", "int8"])
def test_the_compute_field_gives_the_bits_of_the_frozen_layer(tmp_path, device, compute):
    cores, bias = random_weights((64, 64), (64, 64), (16,), torch.bfloat16)
    shape = {"in_modes": [64, 64], "out_modes": [64, 64], "max_tt_rank": 16, "bonds": [16]}
    x = torch.randn(4096 if device == "cuda" else 2, 4096).bfloat16()
    engine = Engine(tmp_path, TT_PLUGIN, device)
    engine.build(tt_fields(cores, bias, compute=compute, **shape), [[x]])
    frozen = ttfuse.FrozenTTLinear(cores, bias, max_workspace_bytes=0, compute=compute).to(device)
    assert torch.equal(run_checked(engine)[0][0][0], frozen(x.to(device)).cpu())


def test_the_fields_of_a_stored_engine_still_open(tmp_path, device):
    engine, io = Engine(tmp_path, TT_PLUGIN, device), load_file(FIXTURES / "plugin-2.1.0.io.safetensors")
    engine.build(tt_fields(*random_weights(), max_workspace_bytes=4096), [[io["x"]]])
    shutil.copy(FIXTURES / "plugin-2.1.0.safetensors", tmp_path / "saved")
    assert_close(run_checked(engine)[0][0][0], exact(io["y"]))


def test_the_timing_id_ignores_only_the_weights(tmp_path):
    def timing_id(**others):
        fields = tt_fields(*random_weights(), **others)
        return Engine(tmp_path, TT_PLUGIN).build(fields, [[torch.ones(1, IN_FEATURES)]])["timing_id"]

    assert timing_id() == timing_id() != timing_id(active_rank=2)


@pytest.mark.parametrize(("dtype", "format"), [(torch.float32, LINEAR), (torch.float32, HWC), (torch.float16, HWC8)])
@pytest.mark.parametrize(("name", "alias"), [("add_scalar", True), ("add_scalar_", True), ("add_scalar_", False)])
def test_add_scalar(tmp_path, device, dtype, format, name, alias):
    calls = [[torch.randn(batch, 8, 3, 5).to(dtype)] for batch in (2, 1, 7)]
    engine = Engine(tmp_path, ("ttfuse", name, "1"), device, format)
    built = engine.build({"value": 1.5, "block_size": 64}, calls)
    assert [pair[0] for pair in built["formats"]] == [["F32", LINEAR], ["F32", HWC], ["F16", LINEAR], ["F16", HWC8]]
    assert built["outputs"][0]["alias"] == (0 if name == "add_scalar_" else -1)
    for (y,), (x,) in zip(run_checked(engine, alias=alias)[0], calls, strict=True):
        assert torch.equal(y, x + 1.5)


def test_a_padded_format_is_not_offered(tmp_path):
    built = Engine(tmp_path, ("ttfuse", "add_scalar", "1")).build({"value": 1}, [[torch.ones(2, 3, 4, 4).half()]])
    assert ["F16", HWC8] not in [pair[0] for pair in built["formats"]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_nonzero_and_circular_pad(tmp_path, device, dtype):
    calls = [[torch.randn(shape).relu().to(dtype)] for shape in [(2, 5, 7), (1, 3, 4), (3, 90, 101)]]
    engine = Engine(tmp_path, ("ttfuse", "nonzero", "1"), device)
    assert engine.build({}, calls)["outputs"][0]["size_tensors"] == [1, -1]
    for (indices, count), (x,) in zip(run_checked(engine)[0], calls, strict=True):
        assert torch.equal(indices, x.nonzero().int())
        assert count.dtype == torch.int64

    engine = Engine(tmp_path, ("ttfuse", "circular_pad", "1"), device)
    assert engine.build({"pads": [1, 2, 3, 0]}, calls)["tactics"] == [256, 1024]
    for results in run_checked(engine, [0, 256, 1024]):
        for (y,), (x,) in zip(results, calls, strict=True):
            assert torch.equal(y, functional.pad(x, (1, 2, 3, 0), "circular"))


def test_an_outside_library_has_only_its_own_plugins(tmp_path):
    library = BUILD / "lib/libtest_operators.so"
    assert [creator["plugin"][1] for creator in ask(step="list", library=library)] == ["formulas", "echo"]
    sizes = [(7, 2), (3, 3), (2, 5)]
    built = Engine(tmp_path, ("kit_test", "formulas", "1"), library=library).build({}, [[torch.ones(s)] for s in sizes])
    assert built["outputs"][0]["shapes"] == [[m + n, 20 - m, m * n, m // n, -(-m // n)] for m, n in sizes]
    assert built["outputs"][1]["shapes"] == [[min(m, n), max(m, n), m == n, m < n] for m, n in sizes]

    engine = Engine(tmp_path, ("kit_test", "echo", "1"), library=library)
    engine.build({"text": "b", "integers": [], "reals": [0.25]}, [[torch.arange(3.0)]])
    for alias in (True, False):
        assert [y.tolist() for y in run_checked(engine, alias=alias)[0][0]] == [[1, 1, 2], [-3, 2, *b"b", 0.25]]
    engine.build({}, [[torch.ones(0)]])
    with pytest.raises(RuntimeError, match=r"log: echo: an exception that is no std::exception\nenqueue failed"):
        engine.run()


@pytest.mark.parametrize(
    ("change", "x", "message"),
    [
        ({"cores": torch.ones(5)}, None, "cores has 5 values, but the layer 4x3x8 -> 5x4x6, bonds 6x8 needs 1080"),
        ({"in_modes": None}, None, "the field 'in_modes' is missing"),
        ({"in_modes": torch.ones(3).bool()}, None, "has PluginFieldType 8, expected numbers or text"),
        ({"active_rank": 3, "ranks": [2, 8]}, None, r"declared ranks \[2, 8\]\ngetOutputShapes failed"),
        ({}, torch.ones(2, 95), r"x has shape \[2, 95\], but input modes \[4, 3, 8\] need 96 columns"),
        ({}, torch.ones(2, 96).int(), r"the inputs are \(int32\), expected \(float32\) or"),
    ],
)
def test_a_bad_node_is_refused_in_the_log(tmp_path, change, x, message):
    with pytest.raises(RuntimeError, match=f"log: QTensorFormerPlugin_TRT: .*{message}"):
        Engine(tmp_path, TT_PLUGIN).build(
            {**tt_fields(*random_weights()), **change}, [[torch.ones(2, 96) if x is None else x]]
        )


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("cores", lambda field: field.roll(1), "damaged: their checksum is wrong"),
        ("cores", lambda field: field[:-1], "damaged"),
        ("bias", None, "damaged"),
        ("in_modes", lambda field: field.float(), "the field 'in_modes' holds float32, expected integers"),
        ("saved.version", lambda _: field_of("2.0.0"), 'saved by version "2.0.0", expected "2.1.0"'),
        ("saved.checksum", None, "the field 'saved.checksum' is missing"),
    ],
)
def test_damaged_fields_are_refused(tmp_path, name, damage, message):
    engine = Engine(tmp_path, TT_PLUGIN)
    engine.build(tt_fields(*random_weights()), [[torch.ones(2, IN_FEATURES)]])
    fields = {key: value.clone() for key, value in load_file(tmp_path / "saved").items()}
    field = fields.pop(name)
    save_file(fields if damage is None else {**fields, name: damage(field)}, tmp_path / "saved")
    with pytest.raises(RuntimeError, match=f"{message}.*\ncreatePlugin failed"):
        engine.run()
