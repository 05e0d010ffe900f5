"""An unchanged Hugging Face model under FSDP2, from `stepwatch run -- torchrun` to PromQL."""

from pytest import approx

from tests.cuda.scenarios import command, environment
from tests.support.job_log import complaints
from tests.support.nvml import StandIn
from tests.support.programs import ROOT, require_module, require_program
from tests.support.prometheus import Prometheus
from tests.support.torch_jobs import run_job, running_job, torchrun
from tests.support.trial import facts_by_rank
from tests.support.waiting import wait_for

STEPS, WARM_STEPS, BATCH, LENGTH = 12, 2, 32, 2048
PACE = 8  # a step of almost two seconds, beside which a busy host's delays are small
LAYERS, WIDTH, VOCABULARY = 4, 2048, 32000  # as in jobs/llama.py
H100_FLOPS = 989e12
SCORES = ROOT / "prometheus/rules/scores.yml"


def totals(prometheus, rank):
    """The steps, and the seconds in each phase, all from one scrape."""
    rows = prometheus.query(f'{{__name__=~"stepwatch_(steps|phase_seconds)_total",rank="{rank}"}}')
    return {labels.get("phase", "steps"): value for labels, value in rows}


def totals_when(prometheus, rank, steps):
    def reached():
        found = totals(prometheus, rank)
        return found.get("steps", 0) >= steps and found

    return wait_for(reached, 200, describe=lambda: totals(prometheus, rank))


def test_promql_gives_the_counts_phases_mfu_and_memory_of_a_llama(make_daemon, folder):
    require_module("transformers")
    require_program("cc")
    nvml = StandIn(folder, gpus=2)
    for gpu in range(2):
        nvml.set(gpu, name="NVIDIA H100 80GB HBM3")
    daemon = make_daemon("window_seconds: 600", env=nvml.env).start()
    variables = environment(daemon, gpus=2, pace=PACE)
    synchronised = command("llama.py", 4, BATCH, LENGTH, "synchronised")
    bare = facts_by_rank(run_job(daemon, synchronised, watched=False, **variables)[0])

    with (
        Prometheus(folder, [daemon.port], [SCORES]) as prometheus,
        running_job(daemon, command("llama.py", STEPS, BATCH, LENGTH, launcher=torchrun), **variables) as job,
    ):
        warm = [totals_when(prometheus, rank, WARM_STEPS) for rank in range(2)]
        exit_code, output = job.wait(200), (daemon.folder / "job.log").read_text()
        assert exit_code == 0, output
        assert complaints(output) == []
        wait_for(lambda: prometheus.value("sum(stepwatch_rank_up)") == 0)

        for rank in range(2):
            facts = facts_by_rank(output)[rank]
            own = f'{{rank="{rank}"}}'
            assert prometheus.value(f"stepwatch_steps_total{own}") == STEPS
            assert prometheus.value(f"stepwatch_tokens_total{own}") == STEPS * BATCH * LENGTH
            moved = wait_for(lambda own=own: prometheus.query(f"stepwatch_collective_bytes_total{own} > 0"))
            assert {labels["op"]: value for labels, value in moved} == facts["bytes"]
            assert facts["bytes"]["reduce_scatter"] == STEPS * facts["parameters"] * 4

            expected, last = bare[rank]["seconds"], totals_when(prometheus, rank, STEPS)
            step, steady = sum(expected.values()), STEPS - warm[rank]["steps"]
            seen = {phase: (last[phase] - warm[rank][phase]) / steady for phase in expected}
            assert seen == approx(expected, abs=0.05 * step)

            # No config names the card: its peak comes from NVML, through the rank's UUID.
            assert prometheus.value(
                f'stepwatch_gpu_info{{source="nvml"}} * on (gpu) stepwatch_rank_info{own}'
            )
            flop_a_token = 6 * (facts["parameters"] - VOCABULARY * WIDTH) + 12 * LAYERS * WIDTH * LENGTH
            mfu = flop_a_token * BATCH * LENGTH / step / H100_FLOPS
            assert prometheus.value(f"stepwatch_mfu_ratio{own}") == approx(
                mfu, rel=0.25
            )  # with the first step

            peak = f"stepwatch_memory_peak_allocated_bytes{own}"
            assert prometheus.value(peak) == facts["peak_allocated"] == bare[rank]["peak_allocated"]
            ratio = prometheus.value(f"{peak} / on (training_job) stepwatch_memory_predicted_peak_bytes")
            assert ratio == approx(1, abs=0.02)

        assert 0 < prometheus.value("training_job:stepwatch_mfu:ratio_rate5m") < 1
