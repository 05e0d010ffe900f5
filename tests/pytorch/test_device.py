"""One rank on a stand-in GPU that runs behind its host."""

import contextlib
import json
import socket

from pytest import approx

from tests.pytorch.conftest import HEADER, ON_GPU
from tests.support.job_log import complaints
from tests.support.scripts import finish, start_script
from tests.support.standin import standin_environment
from tests.support.timing import assert_recovered
from tests.support.waiting import wait_for

AHEAD = """
import stepwatch, torch._dynamo
trainer = Trainer(act=str)
{setup}
trainer.step()
trainer.model.act = trainer.optimizer.act = globals().get("act", device_work)
gc.collect(), gc.freeze()
stepwatch.instrument(job="job")
work(1)
{training}
torch.cuda.synchronize()
"""


def run_ahead(watch_on_gpu, training, setup=""):
    """The device has a long queue from the start, so that it never waits for a busy host."""
    return watch_on_gpu(AHEAD.format(setup=setup, training=training), watched=False)[0]


def phases(scrape, *names):
    return {name: scrape.value("phase_seconds_total", phase=name) for name in names}


def test_time_is_the_devices_and_a_pause_that_its_queue_hides_costs_nothing(watch_on_gpu):
    training = "trainer.step(); trainer.train(loader(5, lambda _: (time.sleep(0.1), gc.collect())))"
    scrape = run_ahead(watch_on_gpu, training)
    expected = {"forward": 0.6, "backward": 1.2, "optimizer": 0.36, "data": 0}
    assert phases(scrape, *expected) == approx(expected, abs=0.05)
    assert (scrape.value("phase_seconds_total", phase="gc") or 0) < 0.01
    assert scrape.series("rank_info")[0].labels["gpu"].startswith("GPU-")


def test_a_collection_that_starves_the_device_is_timed(watch_on_gpu):
    scrape, facts = watch_on_gpu("""
        class Litter:
            def __del__(self):
                pause("gc", 0.3)
        trainer = Trainer(act=str)
        gc.collect(), gc.freeze()
        started = time.perf_counter()
        for _ in range(4):
            trainer.step()
            litter = Litter()
            litter.cycle, litter = litter, None
            gc.collect()
        trainer.step()
        torch.cuda.synchronize()
        report(wall=time.perf_counter() - started)
    """)
    assert_recovered(scrape, facts["spent"], facts["wall"])


def test_the_manual_client_reads_the_device_too(watch_on_gpu):
    scrape = run_ahead(
        watch_on_gpu,
        """
watch = stepwatch.connect("job")
for _ in range(4):
    with watch.step(), watch.phase("forward"):
        work(0.1)
""",
    )
    assert phases(scrape, "forward") == approx({"forward": 0.4}, rel=0.05)


def test_a_stuck_device_costs_the_last_times_but_no_count(watch_on_gpu):
    scrape, _ = watch_on_gpu("trainer = Trainer(act=str); trainer.train(2); work(999); trainer.train(2)")
    assert (scrape.value("steps_total"), scrape.value("tokens_total")) == (4, 40)


def test_only_the_part_of_a_collective_that_compute_waited_for_is_communication(watch_on_gpu):
    # The stand-in moves 300 GB a second, so each of these takes 0.15 s.
    scrape = run_ahead(
        watch_on_gpu,
        "trainer.train(4)",
        setup="""
join_world()
compute, side, copier = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()
array = torch.empty(45 * 10**9, dtype=torch.uint8, device="cuda")
def act(phase):
    if phase == "forward":
        side.wait_stream(compute)
        with torch.cuda.stream(side):
            dist.all_reduce(array)
        work(0.1)
        compute.wait_stream(side)  # 0.05 s of the collective is left
        copier.wait_stream(compute)
        with torch.cuda.stream(copier):
            work(0.04)
        compute.wait_stream(copier)  # a wait, but not for a collective
    if phase == "optimizer":
        dist.all_reduce(array)
        dist.all_reduce(array, async_op=True).wait()
dist.all_reduce(array)
""",
    )
    expected = {"forward": 4 * 0.14, "communication": 4 * (0.05 + 0.3), "optimizer": 0}
    assert phases(scrape, *expected) == approx(expected, abs=0.05)
    assert scrape.value("collective_bytes_total") == 12 * 45e9
    assert scrape.value("collective_bus_bandwidth_bytes_per_second") == approx(300e9 * 1.5, rel=0.02)


DDP = """
join_world()
model = nn.parallel.DistributedDataParallel(nn.Linear(16384, 16384, bias=False, device="cuda"))
optimizer = torch.optim.SGD(model.parameters())
for _ in range(8):
    model(torch.empty(1, 16384, device="cuda")).sum().backward()
    optimizer.step()
torch.cuda.synchronize()
"""


def test_ddp_has_a_bus_bandwidth_only_with_nccls_own_timing(watch_on_gpu, daemon):
    scrape, _ = watch_on_gpu(DDP)
    assert scrape.value("collective_bytes_total", op="all_reduce") == 8 * 4 * 16384**2
    assert not scrape.series("collective_bus_bandwidth_bytes_per_second", op="all_reduce")
    watch_on_gpu(DDP, job="timed", TORCH_NCCL_ENABLE_TIMING="1")
    scrape = daemon.wait_until("steps_total", 8, training_job="timed")
    bandwidth = scrape.value(
        "collective_bus_bandwidth_bytes_per_second", op="all_reduce", training_job="timed"
    )
    assert bandwidth == approx(300e9 * 1.5, rel=0.1)


def test_fsdps_operators_count_once_from_every_caller(watch_on_gpu):
    scrape, _ = watch_on_gpu("""
        join_world()
        part, whole, group = torch.empty(5, device="cuda"), torch.empty(20, device="cuda"), dist.group.WORLD
        functional = torch.ops._c10d_functional
        dist.all_gather_single(whole, part)
        group._allgather_base(output=whole, input=part).wait()
        functional.wait_tensor(functional.all_gather_into_tensor(part, 4, group.group_name))
        functional.wait_tensor(functional.all_gather_into_tensor_out(part, 4, group.group_name, out=whole))
        dist.reduce_scatter_single(part, whole, async_op=True).wait()
        group._reduce_scatter_base(part, whole).wait()
        functional.wait_tensor(functional.reduce_scatter_tensor(whole, "sum", 4, group.group_name))
        functional.reduce_scatter_tensor_out(whole, "sum", 4, group.group_name, out=part)
    """)
    assert scrape.by("op", "collective_bytes_total") == {"all_gather": 4 * 80, "reduce_scatter": 4 * 80}


def test_memory_survives_the_scripts_resets_and_is_never_reset_for_it(watch_on_gpu):
    scrape, facts = watch_on_gpu("""
        peaks = []
        def act(phase):
            if phase == "forward":
                torch.empty(10**9, dtype=torch.uint8, device="cuda")
            if phase == "backward":
                peaks.append(torch.cuda.max_memory_allocated())
                torch.cuda.reset_peak_memory_stats()
        trainer = Trainer(act)
        trainer.train(3)
        report(peaks=peaks, allocated=torch.cuda.memory_allocated())
        torch.empty(10**12, device="cuda")
    """, code=1)  # fmt: skip
    assert min(facts["peaks"]) > 10**9
    expected = {
        "memory_allocated_bytes": facts["allocated"],
        "memory_peak_allocated_bytes": max(facts["peaks"]),
        "out_of_memory_errors_total": 1,
    }
    assert {name: scrape.value(name) for name in expected} == expected


@contextlib.contextmanager
def messages_of(folder, source):
    with socket.create_server(str(folder / "s"), family=socket.AF_UNIX) as listener:
        source = f"import stepwatch; stepwatch.instrument(){HEADER}{ON_GPU}{source}"
        with start_script(source, f"unix:{folder}/s", **standin_environment(folder, alone=True)) as script:
            try:
                with listener.accept()[0] as connection:
                    yield map(json.loads, connection.makefile())
            finally:
                script.kill()


def test_a_peak_from_loading_is_not_called_the_peak_of_training(folder):
    source = """
torch.empty(70 * 10**9, dtype=torch.uint8, device="cuda")
torch.cuda.empty_cache()
kept = []
def act(phase):
    kept[:] = [torch.empty(10**9, dtype=torch.uint8, device="cuda")] if phase == "forward" else []
Trainer(act).train(3)
"""
    with messages_of(folder, source) as messages:
        memory = [message["memory"] for message in messages if "memory" in message][-1]
    assert "peak_allocated" not in memory
    assert memory["allocated"] < 10**9 < memory["least_peak"] <= memory["reserved"] < 2 * 10**9
    assert memory["setup_peak"] == approx(70e9, rel=0.001)


def test_a_host_that_ran_ahead_says_where_its_device_is(folder):
    source = """
join_world()
def act(phase):
    if phase == "backward" and stuck:
        work(999)
    if phase == "optimizer":
        dist.all_reduce(trainer.tokens)
trainer = Trainer(act)
for stuck in (False, False, True, False, False):
    trainer.step()
torch.cuda.synchronize()
"""
    with messages_of(folder, source) as messages:
        steps = 0
        for message in messages:
            steps += message.get("steps", 0)
            if "device" in message and message["groups"][0]["issued"] == 5 and message["device"]["busy"]:
                break
    assert message["device"] == {"phase": "backward", "steps_behind": 3, "busy": True}
    assert (steps, message["groups"][0]["reached"], message["waiting"]) == (2, 2, False)


def test_a_cuda_error_that_the_script_catches_still_fails_the_rank(folder):
    source = """
trainer = Trainer(act=str)
trainer.train(2)
standin.standin_break(700)
try:
    trainer.step()
except RuntimeError:
    os._exit(0)
"""
    with messages_of(folder, source) as messages:
        *earlier, bye = messages
    assert (bye["error"], bye["error_message"][:12]) == ("AcceleratorError", "CUDA error: ")
    assert sum(message.get("steps", 0) for message in earlier) == 2


def test_a_cuda_error_that_our_own_thread_meets_first_is_recorded_and_blames_no_disk(daemon, folder):
    source = f"""import stepwatch; stepwatch.instrument(){HEADER}{ON_GPU}
Trainer(act=str).train(2)
standin.standin_break(700)
input()
"""
    environment = standin_environment(folder, alone=True) | {"STEPWATCH_RECORD": str(folder / "run")}
    script = start_script(source, daemon.address, **environment)
    wait_for(lambda: any("AcceleratorError" in file.read_text() for file in folder.glob("run/rank-*")), 120)
    assert complaints(finish(script)[1]) == []
