"""Choosing a model's modules by name."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import TypeVar

from torch import nn

Patterns = str | Iterable[str]
Chosen = TypeVar("Chosen")


def as_patterns(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def matching(candidates: Mapping[str, Chosen], patterns: Patterns, kind: str) -> dict[str, Chosen]:
    """The candidates whose whole name matches a shell pattern. Every pattern must match one."""
    patterns = as_patterns(patterns)
    if not patterns:
        raise ValueError("there is no pattern, expected at least one")
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in candidates):
            names = list(candidates)
            shown = f"{names[:20]} and {len(names) - 20} more" if len(names) > 20 else names
            raise ValueError(f"the pattern {pattern!r} matches no {kind}; the model has {shown}")
    return {name: item for name, item in candidates.items() if any(fnmatchcase(name, p) for p in patterns)}


@contextmanager
def naming(layer: str) -> Iterator[None]:
    """Adds the layer's name to an error, since a layer does not know it."""
    try:
        yield
    except RuntimeError as error:
        raise RuntimeError(f"layer {layer!r}: {error}") from error


def replace_modules(model: nn.Module, replacements: Mapping[nn.Module, nn.Module]) -> None:
    """Under every name that each has, so a shared module stays shared."""
    if model in replacements:
        raise ValueError(f"the model is itself a {type(model).__name__}, expected a module that holds such layers")
    places = [(name, old) for name, old in model.named_modules(remove_duplicate=False) if old in replacements]
    for name, old in places:
        model.set_submodule(name, replacements[old].train(old.training))
