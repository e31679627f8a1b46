"""Drives a TensorRT plugin in the test host of tests/plugin_host. Each step is a process of its own."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

import ttfuse

BUILD = Path(__file__).resolve().parents[1] / "build"
HOST = BUILD / "bin/plugin_host"
LIBRARY = BUILD / "lib/libttfuse_tensorrt.so"
TT_PLUGIN = ("tensorrt_llm", "QTensorFormerPlugin_TRT", "2.1.0")
LINEAR, HWC8, HWC = 0, 2, 8  # nvinfer1::TensorFormat


def ask(**request: Any) -> Any:
    """Raises a RuntimeError with the log if the host or the plugin reports a failure."""
    text = json.dumps({"library": LIBRARY, "device": "cpu", **request}, default=str)
    done = subprocess.run([HOST], input=text, capture_output=True, text=True, check=False)
    if done.returncode == 1:
        raise RuntimeError(done.stderr)
    done.check_returncode()
    return json.loads(done.stdout)


def field_of(value: Any) -> Tensor:
    """In the type that TensorRT's ONNX parser gives such an attribute."""
    if isinstance(value, str):
        return torch.tensor([*value.encode(), 0], dtype=torch.uint8)
    if isinstance(value, Tensor):
        return value.detach().flatten().cpu()
    field = torch.tensor(value).flatten()
    return field if field.is_floating_point() and len(field) else field.int()


@dataclass
class Engine:
    folder: Path
    plugin: Sequence[str]
    device: str = "cpu"
    format: int = LINEAR
    library: Path = LIBRARY

    def build(self, fields: Mapping[str, Any], calls: Sequence[Sequence[Tensor]]) -> Any:
        """`calls` has the inputs of each later run. The sizes that differ among them are dynamic."""
        self.folder.mkdir(exist_ok=True)
        given = {name: field_of(value) for name, value in fields.items() if value is not None}
        save_file(given, self.folder / "fields")
        inputs = {f"{k}.{i}": self._stored(tensor) for k, call in enumerate(calls) for i, tensor in enumerate(call)}
        save_file(inputs, self.folder / "inputs")
        self._calls, self.built = len(calls), self._ask("build")
        return self.built

    def run(self, tactics: Sequence[int] = (0,), alias: bool = True, **request: Any) -> list[list[list[Tensor]]]:
        """The outputs of each call at each tactic, cut to their counted sizes."""
        self.report = self._ask("run", engine=self.built, tactics=list(tactics), alias=alias, **request)
        saved = load_file(self.folder / "outputs")
        count = len(self.built["outputs"])
        return [
            [self._results([saved[f"{tactic}.{k}.{i}"] for i in range(count)]) for k in range(self._calls)]
            for tactic in tactics
        ]

    def _ask(self, step: str, **request: Any) -> Any:
        place = {"folder": self.folder, "library": self.library, "device": self.device}
        return ask(step=step, plugin=self.plugin, format=self.format, **place, **request)

    def _stored(self, tensor: Tensor) -> Tensor:
        """The shape stays, and the values take the order of the format."""
        ordered = tensor if self.format == LINEAR else tensor.movedim(-3, -1)
        return ordered.cpu().clone(memory_format=torch.contiguous_format).view(tensor.shape)

    def _results(self, outputs: list[Tensor]) -> list[Tensor]:
        results = []
        for output, described in zip(outputs, self.built["outputs"], strict=True):
            sources = zip(output.shape, described["size_tensors"], strict=True)
            shape = torch.Size(size if source < 0 else int(outputs[source]) for size, source in sources)
            values = output.flatten()[: shape.numel()]
            if self.format == LINEAR:
                results.append(values.view(shape))
            else:
                results.append(values.view(*shape[:-3], *shape[-2:], shape[-3]).movedim(-1, -3))
        return results


def race(layer: ttfuse.TTLinear, xs: Sequence[Tensor], device: str, workspace_bytes: int) -> list[tuple[float, float]]:
    """For each x, the microseconds of the TT plugin and of the C++ API."""
    fields = {
        "cores": torch.cat([core.flatten() for core in layer.cores]),
        "in_modes": layer.in_modes,
        "out_modes": layer.out_modes,
        "bonds": layer.bonds,
        "max_tt_rank": max(layer.bonds),
        "max_workspace_bytes": workspace_bytes,
    }
    with tempfile.TemporaryDirectory() as folder:
        save_file(layer.state_dict(), Path(folder, "layer"))
        engine = Engine(Path(folder), TT_PLUGIN, device)
        engine.build(fields, [[x] for x in xs])
        engine.run(layer=Path(folder, "layer"))
    return [(statistics.median(us["plugin_us"]), statistics.median(us["layer_us"])) for us in engine.report["times"]]
