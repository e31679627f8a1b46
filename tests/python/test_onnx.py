import math

import onnx
import onnx_ir
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import plugin_host
import ttfuse
from reference import IN_FEATURES, assert_close, assert_linear, exact, random_weights
from ttfuse._matmuls import matmuls

TOKENS = ({0: "batch", 1: "sequence"},)


class Model(nn.Module):
    """Every way to call a layer, and both orders of contraction."""

    def __init__(self):
        super().__init__()
        self.up = ttfuse.TTLinear.from_cores(*random_weights())
        self.up.default_rank = 3
        self.down = ttfuse.TTLinear.from_cores(*random_weights((2, 60), (48, 2), (5,)), ranks=(2, 5)).freeze(
            device_ranks=True
        )
        self.single = ttfuse.TTLinear.from_cores(random_weights((96,), (96,), ())[0])

    def forward(self, x, rank, token_ranks):
        hidden = self.up(x, activation="gelu")
        y = self.single(self.down(hidden, residual=x, activation="silu"))
        return y, self.down(hidden, rank), self.down(hidden, token_ranks)


def model_inputs(batch, sequence):
    token_ranks = torch.tensor([2, 5, 9], dtype=torch.int32)[torch.randint(3, (batch, sequence))]
    return torch.randn(batch, sequence, IN_FEATURES), torch.tensor([2], dtype=torch.int32), token_ranks


def export_model(model, path, form):
    dynamic = {0: torch.export.Dim("batch"), 1: torch.export.Dim("sequence")}
    ttfuse.export_onnx(model.eval(), model_inputs(2, 3), path, form, dynamic_shapes=(dynamic, None, dynamic))
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def run_in_onnx_runtime(path, *inputs):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    feeds = {entry.name: tensor.numpy() for entry, tensor in zip(session.get_inputs(), inputs, strict=True)}
    return [torch.from_numpy(output) for output in session.run(None, feeds)]


def fields_of(node):
    """The plugin that TensorRT's parser would look up, and the fields that it would pass."""
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    for name, value in values.items():
        if isinstance(value, onnx.TensorProto):
            tensor = onnx_ir.from_proto(value)
            dtype = getattr(torch, tensor.dtype.numpy().name)
            values[name] = torch.frombuffer(bytearray(tensor.tobytes()), dtype=dtype)
        elif isinstance(value, bytes):
            values[name] = value.decode()
    return (values.pop("plugin_namespace"), node.op_type, values.pop("plugin_version")), values


def test_the_standard_form_gives_the_model_s_results(tmp_path):
    model = Model()
    exported = export_model(model, tmp_path / "model.onnx", "standard")
    assert {node.domain for node in exported.graph.node} == {""}
    assert "forward" not in vars(model.up)
    for size in [(1, 1), (3, 7)]:
        inputs = model_inputs(*size)
        for found, expected in zip(run_in_onnx_runtime(tmp_path / "model.onnx", *inputs), model(*inputs), strict=True):
            assert_close(found, exact(expected))


def test_the_standard_form_of_a_bare_float16_layer_holds_no_dense_weight(tmp_path):
    cores, bias = random_weights((8, 8, 16), (16, 8, 8), (4, 4), torch.float16)
    cores[0], cores[1] = cores[0] * 4096, cores[1] / 4096
    x = torch.randn(2, 3, 1024).half() * 64
    ttfuse.export_onnx(ttfuse.FrozenTTLinear(cores, bias).eval(), (x,), tmp_path / "layer.onnx", dynamic_shapes=TOKENS)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1024 * 1024 / 8
    assert_linear(run_in_onnx_runtime(tmp_path / "layer.onnx", x[:1])[0], x[:1], cores, bias)


@settings(max_examples=100)
@given(st.data())
def test_the_standard_form_s_products_are_right_in_every_grouping_and_order(data):
    count = data.draw(st.integers(1, 5))
    sizes = [data.draw(st.lists(st.integers(1, 5), min_size=n, max_size=n)) for n in (count, count, count - 1)]
    cores, _ = random_weights(*sizes, dtype=torch.float64)
    x = torch.randn(2, 3, math.prod(sizes[0]), dtype=torch.float64)
    assert_linear(matmuls(x, cores), x, cores)


def test_the_plugin_form_has_a_node_for_each_call(tmp_path):
    exported = export_model(Model(), tmp_path / "model.onnx", "tensorrt")
    nodes = [node for node in exported.graph.node if node.domain]
    assert [fields_of(node)[0] for node in nodes] == [plugin_host.TT_PLUGIN] * 5
    found = [(len(node.input), *map(fields_of(node)[1].get, ("active_rank", "ranks", "activation"))) for node in nodes]
    assert found == [(1, 3, [3], "gelu"), (1, 5, [5], "none"), (1, 1, [1], "none"), *[(2, 5, [2, 5], "none")] * 2]
    assert not exported.graph.initializer


@pytest.mark.skipif(not plugin_host.HOST.exists(), reason="TENSORRT_ROOT was not set for the build")
@pytest.mark.parametrize(
    ("dtype", "format"),
    [(torch.float32, None), (torch.bfloat16, None), (torch.float32, "fp8-e4m3"), (torch.float16, "nvfp4")],
)
def test_a_plugin_node_s_attributes_create_the_plugin(tmp_path, device, dtype, format):
    cores, bias = random_weights(dtype=dtype)
    layer, x = ttfuse.TTLinear.from_cores(cores, bias).eval(), torch.randn(2, 3, IN_FEATURES).to(dtype)
    layer.default_rank = 5
    ttfuse.export_onnx(layer, (x,), tmp_path / "layer.onnx", "tensorrt", core_format=format, max_workspace_bytes=4096)
    onnx.checker.check_model(tmp_path / "layer.onnx", full_check=True)
    if format is not None:
        layer.load_state_dict(ttfuse.quantize(layer, format).state_dict)
    (node,) = onnx.load(tmp_path / "layer.onnx").graph.node
    plugin, fields = fields_of(node)
    engine = plugin_host.Engine(tmp_path, plugin, device)
    assert engine.build(fields, [[x]])["workspace_bytes"] == 4096
    assert_linear(engine.run()[0][0][0], x, layer.cores, bias, 5)


@pytest.mark.parametrize("form", ["standard", "tensorrt"])
def test_a_refused_export_leaves_the_model_as_it_was(tmp_path, form):
    layer, x = ttfuse.TTLinear.from_cores(*random_weights(), ranks=(2, 8)).eval(), torch.randn(2, IN_FEATURES)
    with pytest.raises(torch.onnx.OnnxExporterError, match="expected one of the layer's declared ranks"):
        ttfuse.export_onnx(layer, (x, 3), tmp_path / "layer.onnx", form)
    assert "forward" not in vars(layer)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="max_workspace_bytes is 2147483648"):
        ttfuse.export_onnx(layer, (x,), tmp_path / "layer.onnx", form, max_workspace_bytes=2**31)
    with pytest.raises((ValueError, RuntimeError), match="int4"):
        ttfuse.export_onnx(layer, (x,), tmp_path / "layer.onnx", form, core_format="int4")
