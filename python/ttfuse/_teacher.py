"""Running a model on batches, and measuring how far its outputs are from another's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

Batch = Tensor | Mapping[str, Any]


def call(model: nn.Module, batch: Batch) -> Any:
    return model(**batch) if isinstance(batch, Mapping) else model(batch)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Dropout would add noise that is not the layers' error."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training


class Outputs(NamedTuple):
    values: Tensor
    """A row for each token that is not padding."""
    are_log_probabilities: bool

    def divergence_from(self, target: "Outputs") -> Tensor:
        """KL divergence a token, or for a model with no logits the mean squared difference."""
        if self.are_log_probabilities:
            return functional.kl_div(self.values, target.values, reduction="batchmean", log_target=True)
        return functional.mse_loss(self.values, target.values)


def outputs_of(model: nn.Module, batch: Batch) -> Outputs:
    result = call(model, batch)
    has_logits = hasattr(result, "logits")
    values = result.logits if has_logits else result if isinstance(result, Tensor) else result[0]
    mask = batch.get("attention_mask") if isinstance(batch, Mapping) else None
    rows = values[mask.bool()] if mask is not None and mask.shape == values.shape[:-1] else values
    rows = rows.reshape(-1, values.shape[-1])
    # The softmax of a single logit, a regression's, is always 1.
    if has_logits and rows.shape[1] > 1:
        return Outputs(rows.log_softmax(1, dtype=torch.float32), True)
    return Outputs(rows.float(), False)
