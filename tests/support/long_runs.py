"""Records of long runs in lockstep, written as the recorder leaves them once it has merged their past."""

import json
import math
import random

from stepwatch.runs import format

START, HOUR = 1798588800, 3600  # a midnight in UTC
USUAL = {"data": 0.04, "forward": 1.2, "backward": 2.4, "optimizer": 0.16, "communication": 0.2}
RECENT_SECONDS, WARM_UP_LINES = 120, 6


def fault(begin, end, ranks=None, keys=None, **phases):
    """Between those hours, the ranks' phases take that many seconds more, and their records have `keys`."""
    return begin * HOUR, end * HOUR, ranks, phases, keys or {}


def write_run(folder, *faults, ranks=8, hours=24, resolution=512, noise=0.004, seed=0, begin=0):
    """`noise` is the standard deviation of one step's backward. The attempt starts at the hour `begin`."""
    folder.mkdir(exist_ok=True)
    dice, at, number, end = random.Random(seed), begin * HOUR, 0, hours * HOUR
    header = {"format": format.FORMAT, "version": 1, "started": START + at, "merged_seconds": resolution}
    header["merged_until"] = max(0, end - at - RECENT_SECONDS)
    hello = {"at": 0, "type": "hello", "v": 1, "job": "train", "world_size": ranks, "attempt": str(begin)}
    lines = [[header, {**hello, "rank": rank}] for rank in range(ranks)]
    while at < end:
        is_merged = number >= WARM_UP_LINES and at < end - RECENT_SECONDS
        until = min(end - RECENT_SECONDS, (at // resolution + 1) * resolution) if is_merged else at + 1
        sums, steps, began = [dict.fromkeys(USUAL, 0.0) for _ in lines], 0, at
        while at < until:
            now = [each for each in faults if each[0] <= at < each[1]]
            own = [_phases(rank, now) for rank in range(ranks)]
            length = max(sum(phases.values()) for phases in own)
            change = min([until, *(moment for each in faults for moment in each[:2] if moment > at)])
            count = math.ceil((change - at) / length)
            for total, phases in zip(sums, own, strict=True):
                phases["communication"] += length - sum(phases.values())
                total |= {name: total.get(name, 0.0) + count * seconds for name, seconds in phases.items()}
            at, steps = at + count * length, steps + count
        number += steps
        late = [dice.gauss(0, noise * math.sqrt(steps)) for _ in lines]
        seconds, at = at - began + max(late), at + max(late)
        for rank, total in enumerate(sums):
            total["backward"] += late[rank]
            total["communication"] += max(late) - late[rank]
            record = {"at": at - begin * HOUR, "type": "step", "steps": steps, "step": number}
            for *_, keys in now:
                record |= {key: value(at / HOUR, steps) for key, value in keys.items()}
            lines[rank].append({**record, "seconds": seconds, "phases": total})
    for rank, own in enumerate(lines):
        text = "".join(json.dumps(line) + "\n" for line in [*own, {"at": at - begin * HOUR, "type": "bye"}])
        (folder / f"rank-{rank}-{begin}.jsonl").write_text(text)
    return folder


def _phases(rank, faults):
    phases = dict(USUAL)
    for _, _, ranks, more, _ in faults:
        if ranks is None or rank in ranks:
            phases |= {name: phases.get(name, 0.0) + seconds for name, seconds in more.items()}
    return phases
