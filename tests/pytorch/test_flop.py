"""Each step's FLOP follow what its batch held."""

import pytest

from tests.support.programs import require_module

WIDTH, LAYERS = 16, 2
WEIGHTS = LAYERS * (4 * WIDTH * WIDTH + 3 * WIDTH * 32) + 64 * WIDTH


def flop(length):
    return length * (6 * WEIGHTS + 12 * LAYERS * WIDTH * length)


@pytest.fixture
def daemon(make_daemon):
    return make_daemon("jobs: [{name: job, peak_flops: 1e12}]").start()


def test_one_long_batch_and_packed_documents(watch_script):
    require_module("transformers")
    scrape, _ = watch_script(f"""
        from transformers import LlamaConfig, LlamaForCausalLM
        sizes = dict(hidden_size={WIDTH}, intermediate_size=32, num_hidden_layers={LAYERS})
        model = LlamaForCausalLM(LlamaConfig(vocab_size=64, num_attention_heads=2, use_cache=False, **sizes))
        optimizer = torch.optim.AdamW(model.parameters())
        def step(rows, length, **more):
            ids = torch.randint(64, (rows, length))
            model(input_ids=ids, labels=ids, **more).loss.backward()
            optimizer.step()
        for length in (16, 16, 128, 16, 16):
            step(2, length)
        for _ in range(3):
            step(1, 256, position_ids=torch.cat([torch.arange(64), *[torch.arange(32)] * 6])[None])
        whole = model.forward
        model.forward = lambda ids, positions: whole(ids[None], position_ids=positions[None]).logits.sum()
        model(torch.randint(64, (48,)), positions=torch.cat([torch.arange(16), torch.arange(32)])).backward()
        optimizer.step()
    """)
    known = 2 * (4 * flop(16) + flop(128)) + 3 * (flop(64) + 6 * flop(32)) + flop(16) + flop(32)
    assert scrape.value("samples_total") == 5 * 2 + 3 + 1
    assert scrape.value("model_flop_total") == pytest.approx(known, rel=0.01)
