"""The plugins under NVIDIA's own runtimes, each where it is installed. `make tensorrt-check` runs these."""

import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import ttfuse
from plugin_host import LIBRARY, TT_PLUGIN
from reference import IN_FEATURES, assert_linear, random_weights
from ttfuse._tt_operator import codes_of

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="TENSORRT_ROOT was not set for the build")


class Runtime:
    """One of NVIDIA's Python packages, with the plugin library in its registry."""

    def __init__(self, package):
        self.trt = trt = pytest.importorskip(package)
        self.logger = trt.Logger(trt.Logger.WARNING)
        self.registry = trt.get_plugin_registry()
        self.registry.load_library(str(LIBRARY))

    def create(self, plugin, **fields):
        trt, (space, name, version) = self.trt, plugin
        types = trt.PluginFieldType.__members__
        given = [trt.PluginField(key, values, types[values.dtype.name.upper()]) for key, values in fields.items()]
        creator = self.registry.get_creator(name, version, space)
        return creator.create_plugin(name, trt.PluginFieldCollection(given), trt.TensorRTPhase.BUILD)

    def build(self, define, profiles):
        """`define(network)` fills the network. `profiles` has each dynamic input's least, best and largest shape."""
        trt, builder = self.trt, self.trt.Builder(self.logger)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        keep_alive = define(network)
        config, profile = builder.create_builder_config(), builder.create_optimization_profile()
        for name, feature in trt.PreviewFeature.__members__.items():
            if name.startswith("ALIASED_PLUGIN_IO"):
                config.set_preview_feature(feature, True)
        for name, shapes in profiles.items():
            profile.set_shape(name, *shapes)
        config.add_optimization_profile(profile)
        plan = builder.build_serialized_network(network, config)
        assert plan is not None, keep_alive
        return plan

    def parse(self, path, network):
        parser = self.trt.OnnxParser(network, self.logger)
        assert parser.parse_from_file(str(path)), [str(parser.get_error(i)) for i in range(parser.num_errors)]
        return parser

    def load(self, plan):
        """A function that runs the plan on tensors by name, outputs included."""
        runtime = self.trt.Runtime(self.logger)
        engine = runtime.deserialize_cuda_engine(plan)
        context = engine.create_execution_context()

        def run(inputs, outputs, keep_alive=(runtime, engine)):
            for name, tensor in {**inputs, **outputs}.items():
                assert name in outputs or context.set_input_shape(name, tuple(tensor.shape))
                assert context.set_tensor_address(name, tensor.data_ptr())
            assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
            torch.cuda.synchronize()

        return run


runtime_of = functools.cache(Runtime)


@pytest.mark.parametrize("package", ["tensorrt", "tensorrt_lean", "tensorrt_rtx"])
def test_the_real_registry_creates_the_plugins(package):
    runtime = runtime_of(package)
    modes = np.array([2, 2], np.int32)
    fields = {"in_modes": modes, "out_modes": modes, "max_tt_rank": np.array([3], np.int32)}
    plugin = runtime.create(TT_PLUGIN, cores=np.ones(24, np.float32), **fields)
    core = plugin.get_capability_interface(runtime.trt.PluginCapabilityType.CORE)
    assert (core.plugin_namespace, core.plugin_name, core.plugin_version) == TT_PLUGIN
    assert runtime.create(TT_PLUGIN, cores=np.ones(23, np.float32), **fields) is None
    layer = ttfuse.TTLinear(4, 4, 3, (2, 2), (2, 2))
    codes, quantization = codes_of(ttfuse.quantize(layer, "nvfp4").state_dict)
    fields |= {name: values.numpy() for name, values in codes.items()}
    assert runtime.create(TT_PLUGIN, quantization=np.array(quantization, np.int32), **fields) is not None
    names = {creator.name for creator in runtime.registry.all_creators if creator.plugin_namespace == "ttfuse"}
    assert names == {"add_scalar", "add_scalar_", "nonzero", "circular_pad"}


class Model(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, ranks):
        return self.layer(x, 3), self.layer(x, ranks)


def build_model(runtime, layer, path, form):
    dynamic = {0: torch.export.Dim("batch"), 1: torch.export.Dim("sequence")}
    example = torch.ones(2, 3, IN_FEATURES, dtype=layer.bias.dtype), torch.ones(2, 3, dtype=torch.int32)
    names = {"input_names": ["x", "ranks"], "output_names": ["fixed", "each"]}
    ttfuse.export_onnx(Model(layer).eval(), example, path, form, dynamic_shapes=(dynamic, dynamic), **names)
    sizes = [(1, 1), (2, 8), (4, 128)]
    profiles = {"x": [(*size, IN_FEATURES) for size in sizes], "ranks": sizes}
    return runtime.build(functools.partial(runtime.parse, path), profiles)


def test_the_rtx_builder_takes_the_standard_form(tmp_path):
    layer = ttfuse.TTLinear.from_cores(*random_weights())
    assert build_model(runtime_of("tensorrt_rtx"), layer, tmp_path / "model.onnx", "standard").nbytes > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_an_engine_runs_the_tt_plugin_at_changing_shapes_and_ranks(tmp_path, gpu, dtype):
    runtime, (cores, bias) = runtime_of("tensorrt"), random_weights(dtype=dtype)
    run = runtime.load(
        build_model(runtime, ttfuse.TTLinear.from_cores(cores, bias), tmp_path / "model.onnx", "tensorrt")
    )
    for size in [(2, 8), (1, 1), (1, 11), (4, 128), (2, 8)]:
        x, ranks = torch.randn(*size, IN_FEATURES).to(gpu, dtype), torch.randint(1, 9, size).to(gpu, torch.int32)
        outputs = {name: x.new_empty(*size, len(bias)) for name in ("fixed", "each")}
        run({"x": x, "ranks": ranks}, outputs)
        assert_linear(outputs["fixed"], x, cores, bias, 3)
        for rank in ranks.unique().tolist():
            assert_linear(outputs["each"][ranks == rank], x[ranks == rank], cores, bias, rank)


def test_an_engine_chains_the_example_plugins(gpu):
    runtime = runtime_of("tensorrt")
    one = np.array([1], np.float32)
    steps = [("add_scalar", {"value": one}), ("add_scalar_", {"value": one})]
    steps += [("circular_pad", {"pads": np.array([1, 2], np.int32)}), ("nonzero", {})]
    plugins = [runtime.create(("ttfuse", name, "1"), **fields) for name, fields in steps]

    def define(network):
        tensor = network.add_input("x", runtime.trt.float32, (-1, 4, -1))
        for plugin in plugins:
            tensor = network.add_plugin_v3([tensor], [], plugin).get_output(0)
        tensor.name = "indices"
        network.mark_output(tensor)

    run = runtime.load(runtime.build(define, {"x": [(1, 4, 2), (2, 4, 9), (8, 4, 64)]}))
    for shape in [(2, 4, 9), (8, 4, 64), (1, 4, 5)]:
        x = torch.randint(-2, 0, shape, device=gpu).float()
        indices = torch.empty(8 * 4 * 67, 3, dtype=torch.int32, device=gpu)
        run({"x": x}, {"indices": indices})
        expected = functional.pad(x + 2, (1, 2), "circular").nonzero().int()
        assert torch.equal(indices[: len(expected)], expected)
