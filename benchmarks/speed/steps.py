"""`make speed-accuracy TIMINGS=FOLDER`: rehearses jobs whose steps were timed on real cards."""

import csv
import json
import pickle
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from stepwatch.model.speed.card import card_of
from stepwatch.model.speed.estimate import estimate
from stepwatch.model.speed.network import usual_gigabits
from stepwatch.planning.target import parse_target
from stepwatch.rehearsal.standard_job import standard_command
from stepwatch.rehearsal.supervisor import Request, rehearse
from tests.support.programs import ROOT

KEPT = ROOT / "build/speed"  # traces, so that new constants are judged in seconds
SAMPLE, SEED = 40, 0
# The constants of whole steps see these alone. In longer sequences, their older attention weighs in.
FITTED_MODELS, LONGEST_FITTED = ("350m", "7b"), 8192
LLAMA = {"model_type": "llama", "tie_word_embeddings": True, "max_position_embeddings": 8192}
MODELS = {
    "PowerLM-3b": LLAMA
    | {"num_hidden_layers": 40, "hidden_size": 2304, "num_attention_heads": 36}
    | {"intermediate_size": 9216, "vocab_size": 49152},
    "Llama 3.2 1B": LLAMA
    | {"num_hidden_layers": 16, "hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 8}
    | {"intermediate_size": 8192, "vocab_size": 128256},
    "GPT-2": {"model_type": "gpt2"},
}
OUR_H200 = {"Llama 3.2 1B": (4, 2048, 0.1649), "GPT-2": (8, 1024, 0.0482)}  # rows, their length and the step


class Job(NamedTuple):
    source: str
    name: str
    gpu: str
    command: list[str]
    world_size: int | None
    seconds: float


def jobs(folder: Path) -> Iterator[Job]:
    for name, (rows, length, seconds) in OUR_H200.items():
        keys = {"micro_batch_size": rows, "sequence_length": length, "optimizer": "adamw_fused"}
        yield Job("our H200", name, "H200", *_standard(name, keys), seconds)
    for row in _table(folder / "steps/fine-tuning.csv"):
        keys = {key: row[key] for key in ("world_size", "micro_batch_size", "sequence_length")}
        keys |= {
            "activation_checkpointing": "true",
            "framework": "single" if row["world_size"] == "1" else "fsdp1",
        }
        if row["lora_rank"] != "0":
            keys |= {key: row[key] for key in ("lora_rank", "base_weights")}
            keys |= {"lora_dropout": 0.1, "lora_targets": "q_proj,k_proj,v_proj,o_proj"}
        name = " ".join(list(row.values())[:-1])
        yield Job("fine-tuning", name, row["gpu"], *_standard(row["model"], keys), float(row["step_seconds"]))
    rows = [row for row in _table(folder / "steps/llm-foundry.csv") if row["precision"] != "amp_fp8"]
    for row in random.Random(SEED).sample(rows, SAMPLE):
        command = [sys.executable, str(Path(__file__).with_name("foundry_job.py")), json.dumps(row)]
        is_short = int(row["sequence_length"]) <= LONGEST_FITTED
        part = "in the fit" if row["model"] in FITTED_MODELS else "left out"
        source = f"llm-foundry, {part if is_short else 'left out, with longer sequences'}"
        name = " ".join([row["model"], *list(row.values())[5:-1]])
        yield Job(source, name, row["gpu"], command, int(row["world_size"]), float(row["step_seconds"]))


def _table(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def _standard(model: str, keys: dict) -> tuple[list[str], int | None]:
    (config := KEPT / f"{model}.json").write_text(json.dumps(MODELS[model]))
    return standard_command(
        {key: str(each) for key, each in {"model": config, "precision": "bf16", **keys}.items()}
    )


def trace_of(job: Job):
    if not (kept := KEPT / f"{job.name}.pickle").exists():
        (outcome,) = rehearse(Request(job.command, parse_target(job.gpu), job.world_size, steps=2))
        kept.write_bytes(pickle.dumps(outcome.trace))
    return pickle.loads(kept.read_bytes())


def main(folder: Path) -> None:
    KEPT.mkdir(parents=True, exist_ok=True)
    results, slowest = defaultdict(list), defaultdict(list)
    for job in jobs(folder):
        card = card_of(parse_target(job.gpu).name, gpus=job.world_size or 1)
        found = estimate({0: trace_of(job)}, card, usual_gigabits(card))
        error = (found.seconds or found.low_seconds) / job.seconds - 1
        is_held = found.low_seconds <= job.seconds <= (found.high_seconds or job.seconds)
        results[job.source].append((error, is_held))
        if job.source.endswith("in the fit"):
            slowdown = card.slowdown * (1 + (job.seconds - found.seconds) / found.bounds["arithmetic"])
            slowest[card.chip.generation].append((slowdown - 1) / (1 - 1 / card.gpus))
        shares = " ".join(f"{each / sum(found.bounds.values()):.0%}" for each in found.bounds.values())
        print(
            f"{job.name:70} {job.seconds:7.3f} s {error:+5.0%}{' ' if is_held else '!'} {shares}",
            "a bound" * (not found.seconds),
            flush=True,
        )
    print("SLOWEST_CARD fits as", [round(statistics.median(each), 2) for _, each in sorted(slowest.items())])
    results["both tables"] = [
        each for source, found in results.items() if "H200" not in source for each in found
    ]
    print("| source | jobs | median error | nine in ten | worst | in the range |\n|---|---|---|---|---|---|")
    for source, found in results.items():
        misses, held = sorted(abs(error) for error, _ in found), sum(is_held for _, is_held in found)
        figures = statistics.median(misses), misses[-(-9 * len(misses) // 10) - 1], misses[-1]
        print(f"| {source} | {len(found)} | {' | '.join(f'{each:.0%}' for each in figures)} | {held} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
