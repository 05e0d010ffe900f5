"""Loops that other tools miscount. Each makes three steps in a process of its own, under its own name."""

import contextlib
import copy
import io
import multiprocessing
import os
import threading

import torch
import torch._dynamo
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from tests.support.toy_model import Model, batch, loader

EXPECTED = {}


def loop(tokens=30, samples=6, **others):
    def register(function):
        counts = {"steps_total": 3, "tokens_total": tokens, "samples_total": samples, **others}
        EXPECTED[function.__name__] = counts
        return function

    return register


def train(forward, parameters=None, batches=None):
    optimizer = torch.optim.AdamW(parameters or forward.parameters())
    for tokens in batches or [batch() for _ in range(3)]:
        forward(tokens).backward()
        optimizer.step()
        optimizer.zero_grad()


@loop(tokens=120, samples=24)
def accumulation():
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters())
    for index, tokens in enumerate(loader(12)):
        model(tokens).backward()
        if index % 4 == 3:
            optimizer.step()


@loop()
def two_optimizers():
    model = Model()
    optimizers = [torch.optim.SGD(model.head.parameters()), torch.optim.AdamW(model.block.parameters())]
    for tokens in loader(3):
        model(tokens).backward()
        for optimizer in optimizers:
            optimizer.step()


@loop(tokens=None, samples=12)
def adversarial():
    generator, critic = nn.Linear(4, 4), nn.Linear(4, 1)
    optimizers = [torch.optim.Adam(part.parameters()) for part in (critic, generator)]
    for _ in range(3):
        fake = generator(torch.randn(4, 4))
        critic(fake.detach()).sum().backward()
        optimizers[0].step()
        critic(fake).sum().neg().backward()
        optimizers[1].step()


@loop(tokens=None, samples=12, memory_model_state_bytes=16 * (10 * 6 + 6 + 6 + 1))
def critic_sees_each_batch_three_times():
    generator, critic = nn.Linear(10, 6), nn.Linear(6, 1)
    optimizers = [torch.optim.Adam(part.parameters()) for part in (critic, generator)]
    for _ in range(3):
        critic(torch.randn(4, 6)).mean().backward()
        fake = generator(torch.randn(4, 10))
        critic(fake.detach()).mean().backward()
        optimizers[0].step()
        critic(fake).mean().backward()
        optimizers[1].step()


@loop(tokens=3 * 4 * 7, samples=12, memory_model_state_bytes=16 * 42 + 4 * (54 + 60 + 42))
def frozen_encoders_and_an_average():
    denoiser, images, words = nn.Linear(6, 6), nn.Linear(8, 6), nn.Embedding(10, 6)
    frozen = [images, words, copy.deepcopy(denoiser)]
    for module in frozen:
        module.requires_grad_(False)
    optimizer = torch.optim.AdamW(denoiser.parameters())
    for _ in range(3):
        denoiser(images(torch.randn(4, 8)) + words(torch.randint(10, (4, 7))).mean(1)).mean().backward()
        optimizer.step()


@loop(memory_model_state_bytes=16 * 32 * 4)
def a_teacher_that_is_dropped():
    student, teacher = nn.Embedding(32, 4), nn.Embedding(32, 4).requires_grad_(False)
    optimizer = torch.optim.AdamW(student.parameters())
    for _ in range(3):
        student(batch()).sum().backward()
        optimizer.step()
        teacher = None  # noqa: F841


@loop(tokens=None, samples=24, memory_model_state_bytes=(12 + 4) * 110)
def an_average_inside_the_module():
    class Task(nn.Module):
        def __init__(self):
            super().__init__()
            self.model = nn.Linear(10, 10)
            self.average = copy.deepcopy(self.model).eval()

        def forward(self, x):
            return self.model(x).mean()

    task = Task()
    optimizer = torch.optim.SGD(task.model.parameters(), momentum=0.9)
    for _ in range(3):
        task(torch.randn(8, 10)).backward()
        optimizer.step()


@loop(tokens=3 * 8 * (16 + 112), samples=24)
def two_towers_in_a_loss():
    class Contrastive(nn.Embedding):
        def forward(self, sides):
            query, passage = (nn.Embedding.forward(self, side["input_ids"]).mean(1) for side in sides)
            return nn.functional.cross_entropy(query @ passage.T, torch.arange(8))

    sides = [{"input_ids": torch.randint(9, (8, n)), "attention_mask": torch.ones(8, n)} for n in (16, 112)]
    train(Contrastive(9, 4), batches=[sides] * 3)


@loop(tokens=60)
def two_towers_by_keyword():
    class Pair(Model):
        def forward(self, query_input_ids, passage_input_ids, labels):
            return super().forward(query_input_ids) + super().forward(passage_input_ids)

    model = Pair()
    train(lambda x: model(query_input_ids=x, passage_input_ids=batch(), labels=batch()), model.parameters())


@loop(tokens=60)
def two_towers_with_their_own_weights():
    query, passage = Model(), Model()
    train(lambda x: query(x) * passage(batch()), [*query.parameters(), *passage.parameters()])


@loop()
def sub_groups():
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters())
    for tokens in loader(3):
        model(tokens).backward()
        for _ in range(3):
            optimizer.step()


@loop()
def optimizers_inside_backward():
    model = Model()
    for weight in model.parameters():
        weight.register_post_accumulate_grad_hook(lambda _, o=torch.optim.SGD([weight]): o.step())  # noqa: B008
    for tokens in loader(3):
        model(tokens).backward()


@loop()
def closure():
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters())
    for tokens in loader(3):
        optimizer.step(lambda tokens=tokens: model(tokens).backward())


@loop()
def recomputation_and_a_loss_module():
    model, loss = Model(), nn.CrossEntropyLoss()

    def forward(tokens):
        hidden = checkpoint(model.block, model.embedding(tokens), use_reentrant=True)
        return loss(checkpoint(model.head, hidden, use_reentrant=False).flatten(0, 1), tokens.flatten())

    train(forward, model.parameters())


@loop()
def teacher_and_evaluation():
    model, teacher = Model(), Model()

    def forward(tokens):
        with torch.no_grad():
            target = teacher(tokens)
            model(torch.cat([tokens] * 5))
        return model(tokens) - target

    train(forward, model.parameters())
    model.eval()(batch())


@loop(tokens=None)
def images_with_labels():
    class Classifier(nn.Linear):
        def forward(self, pair):
            return nn.functional.cross_entropy(super().forward(pair[0]), pair[1])

    train(Classifier(4, 3), batches=[(torch.randn(2, 4), torch.tensor([0, 1]))] * 3)


@loop()
def keyword_inputs():
    class Keywords(Model):
        def forward(self, attention_mask, labels, input_ids):
            return super().forward(input_ids)

    model = Keywords()
    train(lambda x: model(attention_mask=x[:, :2], labels=x[:, 0], input_ids=x), model.parameters())


def scaled(fused):
    model, scaler = Model(), torch.amp.GradScaler("cpu", init_scale=1.0)
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    for factor in (1, float("inf"), 1):
        scaler.scale(model(batch()) * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()


@loop(skipped_updates_total=1)
def overflow():
    scaled(fused=False)


@loop(skipped_updates_total=1)
def overflow_with_a_fused_optimizer():
    scaled(fused=True)


def plain_model():
    return nn.Sequential(nn.Embedding(32, 4), nn.Linear(4, 1), nn.Flatten(0), nn.Linear(10, 1))


@loop()
def compiled_wrapper():
    train(torch.compile(plain_model(), backend="aot_eager", fullgraph=True))


@loop()
def compiled_function():
    model = plain_model()
    train(torch.compile(lambda x: model(x).sum(), backend="eager", fullgraph=True), model.parameters())


@loop()
def compiled_optimizer():
    model = plain_model()
    optimizer = torch.optim.SGD(model.parameters())
    update = torch.compile(lambda: optimizer.step(), backend="eager")
    for tokens in loader(3):
        model(tokens).backward()
        update()


@loop()
def forked_workers_that_train():
    train(
        Model(),
        batches=loader(3, act=lambda _: train(Model()), num_workers=1, multiprocessing_context="fork"),
    )


@loop(tokens=40, samples=8, out_of_memory_errors_total=1)
def out_of_memory_and_a_retry():
    def fail(phase):
        raise torch.OutOfMemoryError

    model = Model(fail)
    with contextlib.suppress(torch.OutOfMemoryError):
        model(batch())
    model.act = str
    train(model)


@loop(tokens=40, samples=8)
def an_optimizer_that_raises_once():
    model = Model()
    model(batch()).backward()
    with contextlib.suppress(RuntimeError):
        torch.optim.SparseAdam(model.parameters()).step()
    train(model)


@loop()
def saving_on_another_thread():
    saving, trained = threading.Event(), threading.Event()

    class Slow:
        def __reduce__(self):
            saving.set()
            trained.wait()
            return int, ()

    def start_saving(phase):
        if phase == "backward" and not saving.is_set():
            saver.start()
            saving.wait()

    saver = threading.Thread(target=torch.save, args=(Slow(), io.BytesIO()))
    train(Model(start_saving))
    trained.set()
    saver.join()


@loop(tokens=None, samples=None, steps_total=0)
def threads_that_start_together():
    together = threading.Barrier(8)

    def start():
        loss = torch.ones(1, requires_grad=True).sum()
        together.wait()
        loss.backward()

    threads = [threading.Thread(target=start) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@loop()
def each_step_on_a_new_thread():
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters())
    done = threading.Event()  # the threads stay, so that no id is used again
    for tokens in loader(3):
        stepped = threading.Event()

        def step(tokens=tokens, stepped=stepped):
            model(tokens).backward(), optimizer.step(), stepped.set(), done.wait()

        threading.Thread(target=step).start()
        stepped.wait()
    done.set()


@loop(tokens=21)
def nested_tensors():
    class Ragged(nn.Embedding):
        def forward(self, rows):
            return super().forward(torch.cat(rows.unbind())).sum()

    rows = [torch.arange(3), torch.arange(4)]
    layouts = (torch.jagged, torch.strided, torch.jagged)
    train(Ragged(8, 2), batches=[torch.nested.nested_tensor(rows, layout=layout) for layout in layouts])


@loop()
def traced_before_training():
    model = plain_model()
    make_fx(model)(batch()), torch.fx.symbolic_trace(model), torch.export.export(model, (batch(),))
    torch.export.export(model, (batch(),), strict=True)
    train(torch.jit.trace(model, batch(), check_trace=False))


@loop()
def compiled_in_place():
    model = Model()
    model.compile(backend="eager")
    train(model)


if __name__ == "__main__":
    for name in EXPECTED:
        os.environ["STEPWATCH_JOB"] = name
        process = multiprocessing.get_context("fork").Process(target=globals()[name])
        process.start()
        process.join()
        assert process.exitcode == 0, name
