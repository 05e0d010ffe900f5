import json
import socket

from tests.support.programs import require_module
from tests.support.scripts import finish, start_script
from tests.support.timing import assert_recovered


def test_a_delay_in_each_phase_is_recovered(watch_script):
    scrape, facts = watch_script("""
        act = lambda phase: pause(phase, 0.06)
        class Slow:
            def __reduce__(self):
                act("checkpoint")
                return int, ()
        class Litter:
            def __del__(self):
                pause("gc", 0.2)
        model, teacher = Model(act), Model(lambda _: act("forward"))
        optimizer = Optimizer(model.parameters(), act)
        validation = loader(2, lambda _: act("evaluation"))
        gc.collect(), gc.freeze()
        started = time.perf_counter()
        for tokens in loader(5, act):
            with torch.no_grad():
                teacher(tokens)
            model(tokens).backward()
            litter = Litter()
            litter.cycle, litter = litter, None
            gc.collect()
            act("other")
            optimizer.step()
            with torch.no_grad():
                for tokens in validation:
                    model(tokens)
            torch.save(Slow(), os.devnull)
        report(wall=time.perf_counter() - started)
        time.sleep(0.3)  # after training
    """)
    assert len(facts["spent"]) == 8
    assert_recovered(scrape, facts["spent"], facts["wall"])


def test_a_closure_is_not_optimizer_time(watch_script):
    scrape, facts = watch_script("""
        act = lambda phase: pause(phase, 0.06)
        model = Model(act)
        optimizer = Optimizer(model.parameters(), act)
        started = time.perf_counter()
        for _ in range(5):
            optimizer.step(lambda: (act("other"), model(batch()).backward()))
        report(wall=time.perf_counter() - started)
    """)
    assert_recovered(scrape, facts["spent"], facts["wall"])


def test_a_resumed_run_numbers_its_steps_on_and_a_stuck_rank_still_speaks(folder):
    source = """
    import torch, stepwatch
    from tests.support.toy_model import *
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(43):
        if step == 40:
            stepwatch.instrument()
        model(batch()).backward()
        optimizer.step()
    model.act = lambda phase: phase == "backward" and input()
    model(batch()).backward()
    """
    with socket.create_server(str(folder / "s"), family=socket.AF_UNIX) as listener:
        script = start_script(source, f"unix:{folder}/s")
        messages = []
        with listener.accept()[0] as connection:
            for line in connection.makefile():
                messages.append(json.loads(line))
                if messages[-1].get("phase") == "backward" and messages[-1]["still_seconds"] > 0.5:
                    break
            finish(script)
    steps = [message for message in messages if message["type"] == "step"]
    assert (sum(message["steps"] for message in steps), steps[-1]["step"]) == (3, 43)
    described = [message for message in messages if message["type"] == "hello"][-1]["description"]
    assert (described["micro_batch_size"], described["sequence_length"], described["optimizer"]) == (
        2,
        5,
        "adamw",
    )


def test_compiling_and_generating_are_phases_of_their_own(watch_script):
    require_module("transformers")
    scrape, facts = watch_script("""
        from torch._dynamo.backends.common import aot_autograd
        from transformers import LlamaConfig, LlamaForCausalLM
        def compiler(graph, inputs):
            pause("compile", 2)
            return graph.forward
        backend = aot_autograd(fw_compiler=compiler, bw_compiler=compiler)
        model = torch.compile(nn.Embedding(32, 4), backend=backend)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        sampler = LlamaForCausalLM(LlamaConfig(vocab_size=32, eos_token_id=None, **sizes))
        sampler.register_forward_hook(lambda *_: pause("generation", 0.1))
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            model(sampler.generate(batch(), max_new_tokens=2)).sum().backward()
            optimizer.step()
        report()
    """)
    assert facts["spent"]["compile"] >= 4  # the backward's too
    booked = scrape.by("phase", "phase_seconds_total")
    assert all(booked[phase] >= seconds for phase, seconds in facts["spent"].items())
    assert max(booked["forward"], booked["backward"]) < 2
    assert scrape.value("tokens_total") == 3 * 14
