"""Loading a model whose files have TT layers where its code builds dense ones."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from ttfuse._adapter import TTAdapter
from ttfuse._dense import is_dense, weight_of
from ttfuse._files import read_checkpoint
from ttfuse._layer import TTLinear
from ttfuse._names import naming, replace_modules
from ttfuse._quantize import dequantize

Model = TypeVar("Model", bound=nn.Module)


def _read(path: Path) -> dict[str, Tensor]:
    state: dict[str, Tensor] = {}
    loose_shards = [] if any(path.glob("*.safetensors.index.json")) else sorted(path.glob("model*.safetensors"))
    for file in loose_shards or [path]:
        shard = read_checkpoint(file).tensors
        if repeated := shard.keys() & state.keys():
            raise ValueError(f"{file} repeats the tensor {min(repeated)!r}, expected the shards of one model")
        state |= shard
    return dequantize(state)


def _without_values(_module: nn.Module, _name: str, parameter: nn.Parameter) -> nn.Parameter:
    """Only parameters go to the meta device: no file holds buffers such as a rotary embedding's frequencies."""
    return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), parameter.requires_grad)


def _replacement(
    modules: dict[str, nn.Module], name: str, count: int, state: dict[str, Tensor]
) -> tuple[nn.Module, nn.Module]:
    """The module that the stored layer `name` of `count` cores replaces, and what takes its place."""
    keys = [f"{name}.cores.{k}" for k in range(count)]
    if missing := [key for key in keys if key not in state]:
        raise RuntimeError(f"tensor {missing[0]!r} is missing, expected cores numbered from 0 with no gap")
    layer = TTLinear.from_cores([state[key] for key in keys], state.get(f"{name}.bias"))
    is_adapter = name not in modules and name.endswith(".tt")
    old = modules.get(name.removesuffix(".tt") if is_adapter else name)
    if old is None:
        raise RuntimeError("the model has no module of that name")
    if isinstance(old, nn.Embedding):
        raise RuntimeError("the model has an embedding there: compress it again, with --skip for this layer")
    if is_dense(old) and (expected := list(weight_of(old).shape)) != [layer.out_features, layer.in_features]:
        raise RuntimeError(f"W has shape {[layer.out_features, layer.in_features]}, but the model's has {expected}")
    return old, TTAdapter(old.requires_grad_(False), layer) if is_adapter else layer


def _tie(model: nn.Module, state: dict[str, Tensor]) -> None:
    """A file has a shared parameter under one of its names."""
    names = defaultdict(list)
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names[parameter].append(name)
    for aliases in names.values():
        if stored := [state[name] for name in aliases if name in state]:
            state |= dict.fromkeys(aliases, nn.Parameter(stored[0], requires_grad=False))


def _build_empty(build: Callable[[], Model]) -> Model:
    with register_module_parameter_registration_hook(_without_values):  # type: ignore[arg-type]
        return build()


def _fill(model: Model, state: dict[str, Tensor], device: torch.device | str) -> Model:
    modules = dict(model.named_modules(remove_duplicate=False))
    replacements = []
    core_counts = Counter(match[1] for key in state if (match := re.fullmatch(r"(.*)\.cores\.\d+", key)))
    for name, count in core_counts.items():
        with naming(name):
            replacements.append(_replacement(modules, name, count, state))
    replace_modules(model, dict(replacements))
    _tie(model, state)
    model.load_state_dict(state, assign=True)
    return model.to(device).eval()


def _as_named_in(model: Any, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A published file may be of the model with a head or without, and may have buffers that it no longer keeps."""
    prefix = f"{model.base_model_prefix}."
    has_prefix = any(key.startswith(prefix) for key in state)
    if model.base_model is model and has_prefix:
        state = {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}
    elif model.base_model is not model and not has_prefix:
        state = {prefix + key: tensor for key, tensor in state.items()}
    old = re.compile("|".join([r"inv_freq$", r"position_ids$", *(model._keys_to_ignore_on_load_unexpected or ())]))
    kept = model.state_dict().keys()
    return {key: tensor for key, tensor in state.items() if key in kept or not old.search(key)}


def load_model(build: Callable[[], Model], path: str | os.PathLike[str], device: torch.device | str = "cpu") -> Model:
    """The model that `build` makes, in eval mode, with the tensors and TT layers of a file or a folder of shards.

    The parameters that `build` makes never get values, so the dense weights that TT layers replace take no memory.
    """
    state = _read(Path(path))
    return _fill(_build_empty(build), state, device)


def load_pretrained(auto_class: Any, folder: str | os.PathLike[str], device: torch.device | str = "cpu") -> Any:
    """`load_model` for a folder that `save_pretrained` or `ttfuse compress` wrote, with an auto class."""
    from transformers import AutoConfig, GenerationConfig  # Nothing else in the package needs transformers.

    if not Path(folder, "config.json").is_file():
        raise FileNotFoundError(f"{folder} has no config.json, expected a folder that save_pretrained wrote")
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    model = _build_empty(lambda: auto_class.from_config(config))
    model = _fill(model, _as_named_in(model, _read(Path(folder))), device)
    if Path(folder, "generation_config.json").is_file():
        model.generation_config = GenerationConfig.from_pretrained(folder)
    return model
