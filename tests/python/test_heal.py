import copy
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import ttfuse
from reference import relative_error
from tiny_models import MLP, TOKENS, logits, tiny_model
from ttfuse import TTLinear

FIXTURES = Path(__file__).parents[1] / "fixtures/ttfuse"


def compressed_pair(kind="llama", dtype=torch.float32, device="cpu"):
    teacher = tiny_model(kind).to(device, dtype)
    model = copy.deepcopy(teacher)
    ttfuse.compress_model(model, MLP, max_rank=6)
    return model, teacher


@pytest.mark.parametrize(("kind", "dtype"), [("gpt2", torch.float32), ("llama", torch.bfloat16)])
def test_healing_nears_the_teacher_at_every_rank_and_changes_only_tt_layers(device, kind, dtype):
    model, teacher = compressed_pair(kind, dtype, device)
    before = copy.deepcopy(model)
    batch = {"input_ids": TOKENS.to(device), "attention_mask": torch.ones_like(TOKENS, device=device)}
    ttfuse.heal(model, teacher, [batch], 160, ranks=[3], learning_rate=0.05)
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())
    assert all(torch.equal(p, before.get_parameter(name)) for name, p in model.named_parameters() if "mlp" not in name)
    assert {layer.ranks for layer in model.modules() if isinstance(layer, TTLinear)} == {(3, 6)}
    for rank in (3, 6):
        ttfuse.set_rank(nn.ModuleList([model, before]), rank)
        assert relative_error(logits(model), logits(teacher)) < 0.8 * relative_error(logits(before), logits(teacher))


def test_a_stopped_run_resumes_to_the_same_bits(tmp_path):
    whole, teacher = compressed_pair()
    stopped, resumed = copy.deepcopy(whole), copy.deepcopy(whole)
    run = {"teacher": teacher, "batches": TOKENS.split(1), "steps": 8, "ranks": [2, 4], "checkpoint_every": 3}
    ttfuse.heal(whole, **run)

    def interrupt(step, _):
        if step == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ttfuse.heal(stopped, **run, checkpoint=tmp_path / "state", on_step=interrupt)
    steps = []
    ttfuse.heal(resumed, **run, checkpoint=tmp_path / "state", on_step=lambda step, _: steps.append(step))
    assert steps == [4, 5, 6, 7, 8]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match="it differs in steps"):
        ttfuse.heal(resumed, **run | {"steps": 9}, checkpoint=tmp_path / "state")


def test_healing_stops_before_a_bad_step():
    model, teacher = compressed_pair()
    before = logits(model)
    with pytest.raises(ValueError, match="the teacher has the model's own"):
        ttfuse.heal(model, model, [TOKENS], 1)
    teacher.lm_head.weight.data[0] = torch.nan
    with pytest.raises(RuntimeError, match="step 1 is not finite"):
        ttfuse.heal(model, teacher, [TOKENS], 1)
    assert torch.equal(logits(model), before)


@pytest.mark.parametrize("content", [b"", b"notes", (FIXTURES / "healing-v1.pt").read_bytes()[:5000]], ids=len)
def test_a_file_that_is_no_checkpoint_is_named_and_kept(tmp_path, content):
    (path := tmp_path / "state").write_bytes(content)
    with pytest.raises(ValueError, match="state is damaged or is no checkpoint"):
        ttfuse.heal(TTLinear(4, 4), nn.Linear(4, 4), [torch.ones(4)], 1, checkpoint=path)
    assert path.read_bytes() == content


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    (tmp_path / ".state.draft").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space left"):
        ttfuse.heal(TTLinear(4, 4), nn.Linear(4, 4), [torch.ones(4)], 1, checkpoint=tmp_path / "state")
    assert not any(tmp_path.iterdir())


def test_a_checkpoint_of_the_first_release_resumes(tmp_path):
    stored = load_file(FIXTURES / "healing-v1.io.safetensors")
    teacher = nn.Sequential(nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, 12))
    teacher.load_state_dict({name: stored[f"teacher.{name}"] for name in teacher.state_dict()})
    model = nn.Sequential(TTLinear(12, 12, 4, (3, 4), (4, 3)), nn.Tanh(), TTLinear(12, 12, 4, (4, 3), (3, 4)))
    checkpoint, steps = shutil.copy(FIXTURES / "healing-v1.pt", tmp_path), []
    options = {"ranks": [2], "learning_rate": 0.1, "checkpoint": checkpoint}
    ttfuse.heal(model, teacher, stored["x"].split(8), 4, **options, on_step=lambda step, _: steps.append(step))
    assert steps == [3, 4]
    assert model[0].ranks == model[2].ranks == (2, 4)
    assert relative_error(model(stored["x"]), stored["y"]) < 1e-4
