import json
import math

import numpy as np
import pytest
from command_line import (
    assert_close,
    dense_result,
    json_of,
    named,
    normal,
    on_each_device,
    output_of,
    random_layer,
)
from safetensors.numpy import load_file, save_file

pytestmark = on_each_device


@pytest.fixture
def run_file(tmp_path, device):
    """Runs a layer on an input file, and returns the path of the output."""

    def run_file(layer, x_path, y_name, *options):
        layer_path = tmp_path / "couche é.safetensors"
        save_file(layer, layer_path)
        output_of("run", layer_path, "--input", x_path, "--output", tmp_path / y_name, "--device", device, *options)
        return tmp_path / y_name

    return run_file


@pytest.fixture
def run(tmp_path, run_file):
    def run(layer, x, *options):
        save_file({"x": x}, tmp_path / "x")
        return load_file(run_file(layer, tmp_path / "x", "y", *options))["y"]

    return run


def write_unpadded(path, dtype, shape, data):
    """Writes x at an odd offset."""
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    header += b" " * (1 - len(header) % 2)
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    return path


@pytest.mark.parametrize("leading", [(), (1,), (37,), (2, 3, 5), (0,), (4, 0)])
def test_keeps_leading_dimensions(run, leading):
    layer, x = random_layer(), normal(*leading, 60)
    assert_close(run(layer, x), dense_result(layer, x))


@pytest.mark.parametrize("rank", [1, 2, 4, 100])
def test_slices_every_bond(run, rank):
    layer, x = random_layer(), normal(9, 60)
    assert_close(run(layer, x, "--rank", rank, "--max-workspace", "1MiB"), dense_result(layer, x, rank))


@pytest.mark.parametrize("core_type", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize(("x_type", "bound"), [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_y_has_the_type_of_x(run, core_type, x_type, bound):
    layer, x = random_layer(dtype=core_type), normal(9, 60, dtype=x_type)
    y = run(layer, x)
    assert y.dtype == x_type
    assert_close(y, dense_result(layer, x), bound)


def test_bfloat16(run_file, tmp_path):
    def widen(data):
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(9, -1)

    layer, data = random_layer(), (normal(9, 60).view(np.uint32) >> 16).astype(np.uint16).tobytes()
    written = run_file(layer, write_unpadded(tmp_path / "x", "BF16", [9, 60], data), "y").read_bytes()
    assert b'"BF16"' in written
    assert_close(widen(written[-9 * 42 * 2 :]), dense_result(layer, widen(data)), 1e-2)


def test_misaligned_input_gives_the_same_bits(run, run_file, tmp_path):
    layer, x = random_layer(), normal(9, 60)
    y = load_file(run_file(layer, write_unpadded(tmp_path / "odd", "F32", [9, 60], x.tobytes()), "odd y"))["y"]
    np.testing.assert_array_equal(y, run(layer, x))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("relu", lambda v: max(v, 0.0)),
        ("gelu", lambda v: v * (1 + math.erf(v / math.sqrt(2))) / 2),
        ("silu", lambda v: v / (1 + math.exp(-v))),
    ],
)
def test_activations(run, name, function):
    layer, x = random_layer(), normal(9, 60) / 16
    assert_close(run(layer, x, "--activation", name), np.vectorize(function)(dense_result(layer, x)))


@pytest.mark.parametrize(
    "x", [normal(60), normal(0, 60), normal(2, 3, 60), normal(60, 3, 2).T, normal(5, 60, dtype=np.float16)]
)
@pytest.mark.parametrize("version", [(1, 0), (2, 0)])
def test_npy_in_and_out(run, run_file, tmp_path, x, version):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version)
    y = np.load(run_file(random_layer(), tmp_path / "x.npy", "y.npy"))
    np.testing.assert_array_equal(y, run(random_layer(), np.ascontiguousarray(x)), strict=True)


def test_npy_in_capitals(run_file, tmp_path):
    with (tmp_path / "X 输入.NPY").open("wb") as file:
        np.save(file, normal(3, 60))
    y = np.load(run_file(random_layer(), tmp_path / "X 输入.NPY", "Y 输出.NPY"))
    assert_close(y, dense_result(random_layer(), normal(3, 60)))


def test_wide_npy_in_fortran_order(run_file, tmp_path):
    layer, x = random_layer(in_modes=(5, 5, 7)), normal(175, 70, dtype=np.float16).T
    np.save(tmp_path / "x.npy", x)
    assert_close(np.load(run_file(layer, tmp_path / "x.npy", "y.npy")), dense_result(layer, x), 2e-3)


def test_input_of_several_batches(run):
    layer, x = random_layer(), normal(100_003, 60)
    assert_close(run(layer, x, "--threads", 2), dense_result(layer, x))


@pytest.mark.parametrize(
    "layer",
    [
        random_layer((2,) * 6 + (1,) * 6, (1,) * 5 + (2,) * 7, (2, 3) * 5 + (2,)),
        random_layer((2, 2, 2, 567), (2, 2, 5, 5), (10, 10, 10)),
        random_layer((7,), (5,), ()),
    ],
    ids=["twelve cores", "bonds above what the modes can use", "one core"],
)
def test_unusual_layers(run, layer):
    x = normal(3, math.prod(core.shape[2] for core in layer.values() if core.ndim == 4))
    assert_close(run(layer, x), dense_result(layer, x))


@pytest.mark.parametrize("name", ["", "blocks.0.up"])
def test_picks_a_layer_from_a_model(run, name):
    layers, x = {"": random_layer(), "blocks.0.up": random_layer(bonds=(2, 2))}, normal(3, 60)
    model = layers[""] | named("blocks.0.up", layers["blocks.0.up"]) | {"steps": np.arange(3)}
    assert_close(run(model, x, "--layer", name), dense_result(layers[name], x))


def test_reports_as_json(tmp_path, device):
    save_file(random_layer() | {"x": normal(2, 3, 60)}, both := tmp_path / "both")
    report = json_of("run", both, "--input", both, "--output", tmp_path / "y", "--device", device)
    assert report.pop("device").startswith(device)
    assert report == {"output": str(tmp_path / "y"), "shape": [2, 3, 42], "dtype": "float32", "tokens": 6, "rank": 5}


@pytest.mark.parametrize("name", ["ranks", "ranks.npy"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_each_token_gets_its_rank_or_nan(tmp_path, run, name, dtype):
    layer, x = random_layer() | {"ranks": np.array([1, 2], np.int32)}, normal(2, 3, 60)
    ranks = np.array([[2, 1, 0], [1, 3, 2]], dtype)
    save_file({"ranks": ranks}, tmp_path / "ranks")
    np.save(tmp_path / "ranks.npy", np.asfortranarray(ranks))
    y = run(layer, x, "--ranks", tmp_path / name)
    for rank in (1, 2):
        assert_close(y[ranks == rank], dense_result(layer, x[ranks == rank], rank))
    assert np.isnan(y[(ranks == 0) | (ranks == 3)]).all()


def test_ranks_past_32_bits_keep_their_meaning(tmp_path, run):
    np.save(tmp_path / "ranks.npy", [2**32 + 1, 1 - 2**32])
    y = run(random_layer(), normal(2, 60), "--ranks", tmp_path / "ranks.npy")
    assert_close(y[0], dense_result(random_layer(), normal(2, 60))[0])
    assert np.isnan(y[1]).all()


def test_ranks_follow_their_tokens_across_batches(tmp_path, run):
    layer, x = random_layer(), normal(42_000, 60)
    ranks = 1 + (np.arange(len(x)) // 7 % 2).astype(np.int32)
    np.save(tmp_path / "ranks.npy", ranks)
    expected = np.where(ranks[:, None] == 1, dense_result(layer, x, 1), dense_result(layer, x, 2))
    assert_close(run(layer, x, "--ranks", tmp_path / "ranks.npy"), expected)
