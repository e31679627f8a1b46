"""Trains a small TT language model twice, plainly and with nested ranks, and plots loss against active rank."""

import argparse
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, LlamaConfig

import ttfuse

RANKS = (1, 2, 4, 8, 16)
CONTEXT = 64
BATCH = 32
HELD_OUT_SHARE = 10
MOST_VALIDATION_WINDOWS = 1024


def split_windows(text: bytes) -> tuple[Tensor, Tensor]:
    """Training windows at every offset, and validation windows from the text's end."""
    tokens = torch.frombuffer(bytearray(text), dtype=torch.uint8)
    training, validation = tokens.tensor_split([len(text) - len(text) // HELD_OUT_SHARE])
    return training.unfold(0, CONTEXT, 1), validation.unfold(0, CONTEXT, CONTEXT)[:MOST_VALIDATION_WINDOWS]


def loss_on(model: nn.Module, windows: Tensor) -> Tensor:
    loss: Tensor = model(windows.long(), labels=windows.long()).loss
    return loss


def train(windows: Tensor, steps: int, nested: bool) -> nn.Module:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=256, hidden_size=128, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4
    )
    model: nn.Module = AutoModelForCausalLM.from_config(config)
    ttfuse.replace_linears(model, "*_proj", max_rank=RANKS[-1], discard_weights=True)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=1e-2, total_steps=steps)
    for batch in torch.randint(len(windows), (steps, BATCH)):
        optimizer.zero_grad()
        if nested:
            ttfuse.nested_backward(model, partial(loss_on, model, windows[batch]), RANKS)
        else:
            loss_on(model, windows[batch]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    return model


@torch.no_grad()
def losses_by_rank(model: nn.Module, windows: Tensor) -> list[float]:
    ttfuse.freeze_model(model.eval())
    losses = []
    for rank in RANKS:
        ttfuse.set_rank(model, rank)
        losses.append(loss_on(model, windows).item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="read as bytes; by default Python's own help topics")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--plot", type=Path, default=Path("nested_ranks.png"))
    options = parser.parse_args()
    # Some topics repeat others, and would leak into the validation text.
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    text = options.text.read_bytes() if options.text else "\n\n".join(paragraphs).encode()
    if len(text) < HELD_OUT_SHARE * CONTEXT:
        parser.error(f"--text has {len(text)} bytes, expected at least {HELD_OUT_SHARE * CONTEXT}")
    if options.steps < 1:
        parser.error(f"--steps is {options.steps}, expected at least 1")
    training, validation = split_windows(text)

    figure = Figure()
    axes = figure.subplots()
    print("rank  ", *(f"{rank:6}" for rank in RANKS))
    for name in ("plain", "nested"):
        losses = losses_by_rank(train(training, options.steps, nested=name == "nested"), validation)
        print(f"{name:6}", *(f"{loss:6.3f}" for loss in losses), flush=True)
        axes.plot([str(rank) for rank in RANKS], losses, marker="o", label=name)
    axes.set(xlabel="active rank", ylabel="validation loss, nats a byte")
    axes.legend()
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
