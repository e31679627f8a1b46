import pytest
import torch
from transformers import AutoModelForCausalLM

import ttfuse
from tiny_models import CONFIGS, MLP, TOKENS, logits, tiny_model


def train(model):
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(3):
        optimizer.zero_grad()
        model(TOKENS, labels=TOKENS).loss.backward()
        optimizer.step()


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize(("rank", "frozen"), [(None, False), (2, True)])
def test_adapters_start_at_zero_train_alone_and_merge(kind, rank, frozen, tmp_path):
    model = tiny_model(kind)
    before, keys = logits(model), model.state_dict().keys()
    ttfuse.add_adapters(model, MLP, max_rank=4)
    ttfuse.add_adapters(model, "*attn.*", max_rank=4)
    assert torch.equal(logits(model), before)

    start = {name: parameter.clone() for name, parameter in model.named_parameters()}
    train(model)
    for name, parameter in model.named_parameters():
        assert torch.equal(parameter, start[name]) == (".tt.cores." not in name), name

    model.save_pretrained(tmp_path)
    loaded = ttfuse.load_pretrained(AutoModelForCausalLM, tmp_path)
    torch.testing.assert_close(logits(loaded), logits(model))

    ttfuse.set_rank(model, rank)
    if frozen:
        ttfuse.freeze_model(model)
    tuned = logits(model)
    ttfuse.merge_adapters(model)
    assert model.state_dict().keys() == keys
    assert not torch.allclose(tuned, before, atol=1e-3)
    torch.testing.assert_close(logits(model), tuned)


def test_a_layer_gets_one_adapter():
    model = tiny_model("llama")
    ttfuse.add_adapters(model, MLP)
    with pytest.raises(ValueError, match="without an adapter"):
        ttfuse.add_adapters(model, MLP)


def test_merging_does_not_change_a_tied_embedding():
    model = tiny_model("gpt2")
    ttfuse.add_adapters(model, "lm_head")
    with pytest.raises(ValueError, match="'lm_head' shares its weight"):
        ttfuse.merge_adapters(model)
