"""Hugging Face models of a few thousand parameters, built from a config."""

import torch
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

SHARED = {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 0}
CONFIGS = {
    # Conv1D layers, and a head that is tied to the embedding.
    "gpt2": lambda: GPT2Config(n_embd=32, n_layer=2, n_head=2, n_positions=16, **SHARED),
    # nn.Linear layers, and a rotary embedding whose buffers no file holds.
    "llama": lambda: LlamaConfig(
        hidden_size=32, intermediate_size=96, num_hidden_layers=2, num_attention_heads=2, **SHARED
    ),
}
MLP = "*.mlp.*"
TOKENS = torch.arange(24).view(2, 12)


def tiny_model(kind):
    return AutoModelForCausalLM.from_config(CONFIGS[kind]()).eval()


@torch.no_grad()
def logits(model):
    return model(TOKENS.to(model.device)).logits
