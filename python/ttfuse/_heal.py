"""Training a compressed model's TT layers to give what the dense model gives."""

import io
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ttfuse._layer import TTLinear
from ttfuse._module import checked_ranks
from ttfuse._nested import nested_backward
from ttfuse._teacher import Batch, evaluating, outputs_of

_WARM_UP = 0.05
# A lower rank is much further from the teacher. On every step, its gradient would drown the full rank's.
_NESTED_EVERY = 4


@contextmanager
def _training_only(model: nn.Module, layers: Iterable[TTLinear]) -> Iterator[None]:
    """Each at its full rank."""
    before = {parameter: (parameter.requires_grad, parameter.grad) for parameter in model.parameters()}
    model.requires_grad_(False).zero_grad()
    default_ranks = {layer: layer.default_rank for layer in layers}
    for layer in default_ranks:
        layer.requires_grad_().default_rank = None
    try:
        with evaluating(model), torch.enable_grad():
            yield
    finally:
        for parameter, (requires_grad, grad) in before.items():
            parameter.requires_grad_(requires_grad).grad = grad
        for layer, rank in default_ranks.items():
            layer.default_rank = rank


class _Training:
    """Adam on values of at least float32: in a narrower type, small steps would round away."""

    def __init__(self, layers: dict[str, TTLinear], settings: dict[str, Any]) -> None:
        self.layers, self.steps_done = layers, 0
        shapes = {name: (layer.in_modes, layer.out_modes, layer.bonds) for name, layer in layers.items()}
        self.settings: dict[str, Any] = settings | {"layers": shapes}
        self.values: dict[nn.Parameter, Tensor] = {}
        groups = []
        for layer in layers.values():
            own = {p: p.detach().to(torch.promote_types(p.dtype, torch.float32)) for p in layer.parameters()}
            self.values |= own
            scale = torch.cat([own[core].flatten() for core in layer.cores]).square().mean().sqrt().item()
            groups.append({"params": list(own.values()), "scale": scale})
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)

    def step(self) -> None:
        for parameter, value in self.values.items():
            value.grad, parameter.grad = None if parameter.grad is None else parameter.grad.to(value.dtype), None
        if not nn.utils.clip_grad_norm_(self.values.values(), 1).isfinite():
            raise RuntimeError(f"the gradient of step {self.steps_done + 1} is not finite, so it was not applied")
        done = (self.steps_done + 0.5) / self.settings["steps"]
        for group in self.optimizer.param_groups:
            group["lr"] = self.settings["learning_rate"] * group["scale"] * min(done / _WARM_UP, 1 - done)
        self.optimizer.step()
        self.steps_done += 1
        self._publish()

    def _publish(self) -> None:
        for parameter, value in self.values.items():
            parameter.detach().copy_(value)

    def save(self, path: Path) -> None:
        state = {
            "settings": self.settings,
            "steps_done": self.steps_done,
            "values": list(self.values.values()),
            "ranks": [layer.ranks for layer in self.layers.values()],
            "optimizer": self.optimizer.state_dict(),
        }
        draft = path.with_name(f".{path.name}.draft")
        torch.save(state, saved := io.BytesIO())  # Writing a file itself, it would not say that the disk is full.
        try:
            draft.write_bytes(saved.getbuffer())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def resume(self, path: Path) -> None:
        try:
            state = torch.load(io.BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError, ValueError) as error:
            raise ValueError(f"{path} is damaged or is no checkpoint: delete it, or name another file") from error
        saved = state.get("settings", {}) if isinstance(state, dict) else {}
        if different := [name for name, value in self.settings.items() if saved.get(name) != value]:
            raise ValueError(f"{path} is not a checkpoint of this run: it differs in {', '.join(different)}")
        for value, stored in zip(self.values.values(), state["values"], strict=True):
            value.copy_(stored)
        for layer, ranks in zip(self.layers.values(), state["ranks"], strict=True):
            layer.ranks = ranks
        self.optimizer.load_state_dict(state["optimizer"])
        self.steps_done = state["steps_done"]
        self._publish()


def heal(
    model: nn.Module,
    teacher: nn.Module,
    batches: Sequence[Batch],
    steps: int,
    *,
    ranks: Iterable[int] = (),
    learning_rate: float = 3e-3,
    autocast: torch.dtype | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 50,
    on_step: Callable[[int, float], object] | None = None,
) -> None:
    """Distils `teacher` into the TT layers of `model`, going round `batches`. Nothing else in the model changes.

    Lower `ranks` are trained too, and declared. `learning_rate` is relative to the size of each layer's values. If the
    file `checkpoint` exists, the run goes on from it. `on_step` gets the steps done and the divergence at full rank.
    """
    layers = {name: module for name, module in model.named_modules() if isinstance(module, TTLinear)}
    if not layers:
        raise ValueError("the model has no TTLinear, expected one that is compressed and not yet frozen")
    if not set(layers.values()).isdisjoint(teacher.modules()):
        raise ValueError("the teacher has the model's own TT layers, expected a copy from before compress_model")
    for name, count in {"steps": steps, "checkpoint_every": checkpoint_every, "len(batches)": len(batches)}.items():
        if count < 1:
            raise ValueError(f"{name} is {count}, expected at least 1")
    lower = checked_ranks(ranks)
    training = _Training(layers, {"steps": steps, "ranks": lower, "learning_rate": learning_rate})
    path = None if checkpoint is None else Path(checkpoint)
    if path is not None:
        # Saving now finds a path that cannot be written before any work is at stake.
        training.resume(path) if path.exists() else training.save(path)
    precision = torch.autocast(next(iter(training.values)).device.type, autocast, enabled=autocast is not None)

    def backward(step: int) -> float:
        batch = batches[step % len(batches)]
        with torch.no_grad(), precision:
            target = outputs_of(teacher, batch)

        def divergence() -> Tensor:
            with precision:
                return outputs_of(model, batch).divergence_from(target)

        if lower and step % _NESTED_EVERY == 0:
            losses = nested_backward(model, divergence, lower, torch.Generator().manual_seed(step))
            return next(iter(losses.values())).item()
        (loss := divergence()).backward()
        return loss.item()

    with _training_only(model, layers.values()), evaluating(teacher):
        for done in range(training.steps_done + 1, steps + 1):
            loss = backward(done - 1)
            training.step()
            if path is not None and (done % checkpoint_every == 0 or done == steps):
                training.save(path)
            if on_step is not None:
                on_step(done, loss)
