"""`make speed-fit TIMINGS=FOLDER`: fits the constants to half of the shapes, and judges the rest."""

import json
import math
import random
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from scipy.optimize import least_squares

from benchmarks.speed import timings
from benchmarks.speed.timings import GIGABITS, Timing
from stepwatch.model.speed.card import FITTED, SHARED, card_of
from stepwatch.model.speed.kernels import Work, seconds_of
from stepwatch.model.speed.network import transfer_seconds

ROWS = 400  # of each source and card
# In turn: the sources, then the constants of all cards and those of each card, with where each starts.
STAGES = (
    (
        ("products in 16", "nanogpt's products"),
        {
            "last_wave_share": 0.5,  # of a last wave's idle multiprocessors, which the library fails to use
            "burst_seconds": 2e-4,  # of a kernel that meets half of the throttling
            "cache_gain": 2,  # the cache's speed over the memory's
            "overlap_power": 2,  # 1 would add loads and arithmetic, and infinity take the longer
        },
        {
            "product_share": 0.85,  # of the peak, which a large product reaches at full clock
            "throttling": 0.1,  # by which it is slower at the card's power limit
            "tile_edge": 30,  # what loading a small tile's edges costs, in elements of its area
            "ramp_depth": 100,  # filling and draining a tile's pipeline, in elements of depth
            "product_bandwidth_share": 0.9,
            "kernel_seconds": 3e-6,  # the least that any takes
        },
    ),
    (("products in fp8",), {}, {"fp8_share": 0.6}),
    (("products in fp32",), {"fp32_share_elsewhere": 0.8}, {}),
    (("products in fp32",), {}, {"fp32_share": 0.8}),  # of the peak without tensor cores
    (
        ("attention", "cuDNN's attention"),
        {
            "ramp_keys": 100,  # a block's start and its masked diagonal, in keys
            "softmax_width": 30,  # a score's softmax, in elements of a head
            "attention_kernels": 2,  # its least time, in kernels
            "attention_bandwidth_share": 0.6,
            "attention_backward_share": 0.85,  # of forward's rate
        },
        {"attention_share": 0.7},
    ),
    (
        ("norms", "memory-bound in fp32", "timesformer's memory-bound", "nanogpt's memory-bound"),
        {
            # Of the memory's bandwidth, counting each operand once.
            "stream_bandwidth_share": 0.88,
            "compiled_bandwidth_share": 0.8,
            "norm_bandwidth_share": 0.6,
            "norm_backward_bandwidth_share": 0.35,
            "softmax_bandwidth_share": 0.65,
            # On each multiprocessor, for kernels that handle one element at a time.
            "strided_elements_a_cycle": 1.2,
            "unaligned_softmax_elements_a_cycle": 0.6,
        },
        {},
    ),
    (("timesformer's products",), {"unaligned_flop_a_cycle": 500}, {}),  # on each multiprocessor
    (("timesformer's copies",), {"pageable_bytes_a_second": 1e10}, {}),
    (
        ("collectives in a node",),
        {
            "node_hop_seconds": 2e-6,  # for each further rank
            # Of the link's speed, among many cards or between two.
            **{f"{link}{ranks}_share": 0.6 for link in ("nvlink", "pcie") for ranks in ("", "_pair")},
        },
        {
            "collective_seconds": 1e-5,  # the least that any takes
            "all_reduce_gain": 1.0,  # from summing in the switch, where it can
        },
    ),
    (
        ("collectives between nodes",),
        {
            "network_share": 0.9,  # of one adapter's speed
            "rails_share": 0.7,  # of a node's adapters together
            "network_hop_seconds": 6e-6,
        },
        {},
    ),
)


def predicted(timing: Timing, card) -> float:
    if isinstance(timing.work, Work):
        return seconds_of(timing.work, card, is_alone=not timing.is_of_a_job)
    return transfer_seconds(timing.work, card, GIGABITS.get(timing.card, 0))


def fit(rows: list[Timing], constants: dict, shared: dict, own: dict) -> None:
    cards = sorted({row.card for row in rows})
    places = [(SHARED, name, start) for name, start in shared.items()]
    places += [(card, name, start) for card in cards for name, start in own.items()]
    # A few long kernels are most of a trace.
    weights = [math.sqrt(row.seconds / 2e-4) if row.is_of_a_job else 1 for row in rows]

    def errors(logs):
        for (card, name, start), log in zip(places, logs, strict=True):
            constants.setdefault(card, {})[name] = start * math.exp(log)
        made = {card: card_of(card, constants) for card in cards}
        return [
            w * math.log(predicted(row, made[row.card]) / row.seconds)
            for row, w in zip(rows, weights, strict=True)
        ]

    # Nothing passes its data sheet. Attention's share is of a head that its softmax has widened.
    most = [
        -math.log(start) if name.endswith("_share") and name != "attention_share" else 3
        for _, name, start in places
    ]
    solved = least_squares(
        errors, [0.0] * len(places), bounds=(-3, most), loss="soft_l1", f_scale=0.05, max_nfev=30
    )
    errors(solved.x)
    for card, name, _ in places:
        constants[card][name] = float(f"{constants[card][name]:.3g}")


def main(folder: Path) -> None:
    groups = defaultdict(list)
    for timing in timings.read(folder):
        groups[timing.source, timing.card].append(timing)
    constants = {SHARED: {name: start for _, shared, own in STAGES for name, start in (shared | own).items()}}
    del constants[SHARED]["fp32_share"], constants[SHARED]["fp8_share"]  # not every card has these
    dice = random.Random(0)
    for sources, shared, own in STAGES:
        rows = []
        for (source, _), found in groups.items():
            if source in sources:
                seen = [each for each in found if each.is_of_a_job or not each.is_held_out]
                seen = [
                    each for each in seen if source != "nanogpt's products" or each.work.precision == "16"
                ]
                rows += dice.sample(seen, min(ROWS, len(seen)))
        fit(rows, constants, shared, own)
    FITTED.write_text(json.dumps(constants, indent=1, sort_keys=True) + "\n")
    print(
        "| timings | card | held out | median error | nine in ten | error of the sum |\n" + "|---" * 6 + "|"
    )
    everything = []
    for (source, name), found in groups.items():
        card = card_of(name, constants)
        held = [each for each in found if each.is_held_out or each.is_of_a_job]
        pairs = [(predicted(each, card), each.seconds) for each in held]
        misses = sorted(abs(ours / theirs - 1) for ours, theirs in pairs)
        total = sum(ours for ours, _ in pairs) / sum(theirs for _, theirs in pairs) - 1
        median, most = statistics.median(misses), misses[int(0.9 * len(misses))]
        everything += misses * (isinstance(held[0].work, Work) and not held[0].is_of_a_job)
        print(f"| {source} | {name} | {len(held):,} | {median:.1%} | {most:.0%} | {total:+.0%} |")
    print(f"All {len(everything):,} held-out kernels: {statistics.median(everything):.1%} at the median")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
