"""The words of findings about a job that stands still, has lost a rank, or learns nothing."""

from stepwatch.engine.diagnosis.hangs.culprits import Culprit, Reached
from stepwatch.engine.diagnosis.hangs.disagreement import Disagreement, UnevenBatches
from stepwatch.engine.diagnosis.hangs.suspects import Reason
from stepwatch.engine.diagnosis.hangs.wait_graph import Hop
from stepwatch.engine.ending import Ending
from stepwatch.views import failures, words
from stepwatch.views.stacks import at, where
from stepwatch.views.words import Words, counted, duration, few_ranks, rank_list
from stepwatch.wire.messages import Stack

SIDES_TOLD = 4
_UNEVEN_ADVICE = (
    "Give every rank the same number of batches, as with drop_last, or train inside DDP's join()."
)
_NETWORK_ADVICE = "Check the network, and that every rank issues the same collectives in the same order."
_REASONS: dict[Reason | None, tuple[str, str]] = {  # with no advice, that follows from the rank's state
    "stopped": (
        "Its process is stopped, as by SIGSTOP or a debugger, while others of the job run.",
        "Let it go on with `kill -CONT`, or detach the debugger.",
    ),
    "peers_go_on": ("Its peers go on.", ""),
    "all_outside": ("No rank stands out: all have stopped.", ""),
    "all_stopped": ("No rank stands out: all have stopped.", _NETWORK_ADVICE),
    "all_arrived": ("It is in a call that all its peers have come to.", _NETWORK_ADVICE),
    "not_waiting": ("It is not inside a collective.", ""),
    "waits_for_nobody": ("It waits for nobody.", ""),
    "frozen": ("Even its heartbeats have stopped, so the whole process is frozen.", ""),
    "silent": ("Its heartbeats have stopped, and every rank that still speaks is waiting.", ""),
    "behind": ("It has not reached the collective that its peers have issued.", ""),
    "peers_wait": ("Its peers are inside a collective.", ""),
    "fewest_steps": ("It has finished fewer steps than its peers.", ""),
    "earliest_phase": ("Its peers are further into the step.", ""),
    None: ("", ""),
}


def standstill(
    rank: Culprit,
    why: Reason | Disagreement | None,
    blamed: int,
    hops: list[Hop],
    held_up: list[int],
    reached: Reached,
) -> Words:
    path = "; ".join(f"rank {h.rank} waits for rank {h.awaited} in {h.op}{at(h.site)}" for h in hops)
    if isinstance(why, Disagreement):
        reason, advice = _disagreement(why, why.batches)
    elif why == "circle":
        reason, path = f"{counted(blamed, 'rank')} wait for each other: {path}.", ""
        advice = "Make every rank use its process groups, sends and receives in one order."
    else:
        reason, advice = _REASONS[why]
    sentences = [
        f"No progress for {duration(rank.still_seconds)}{_place(rank.phase, rank.step, rank.stack)}.",
        reason,
        path and f"R{path[1:]}.",
        f"It holds up {few_ranks(held_up)}." if held_up else "",
        _silence(rank) if rank.is_silent else _device_state(rank),
    ]
    for group, counts in reached.items():
        told = "; ".join(f"{count} on {few_ranks(numbers)}" for count, numbers in counts)
        sentences.append(f"Collectives that the GPUs have reached in group {group}: {told}.")
    if rank.pid:
        worker = f", and waits for loader worker {rank.worker_pid}" if rank.worker_pid else ""
        sentences.append(f"It is process {rank.pid}{failures.on_host(rank.host)}{worker}.")
    return " ".join(filter(None, sentences)), advice or _advice(rank)


def absent_ranks(absent: list[int], waiting: list[int], seconds: float, stack: Stack) -> Words:
    return (
        f"{rank_list(absent).capitalize()} never joined the job. That has held up "
        f"{few_ranks(waiting)} for {duration(seconds)}{where(stack)}.",
        "It has yet to call init_process_group. Read its log, or take its stack with `py-spy dump`.",
    )


def joins_alone(here: int, size: int, seconds: float, stack: Stack) -> Words:
    return (
        f"It has waited in init_process_group for {duration(seconds)}{where(stack)}. "
        f"Only {here:,} of {size:,} ranks {'has' if here == 1 else 'have'} started here.",
        "Start the other ranks, as with torchrun, or lower world_size. If they are on other nodes, "
        "check that they run and have the same MASTER_ADDR and MASTER_PORT.",
    )


def early_exit(waiting: list[int], batches: UnevenBatches | None) -> Words:
    evidence = f"It has exited, while {few_ranks(waiting)} still wait in a collective."
    if batches:
        return f"{evidence} {_batches(batches)}", _UNEVEN_ADVICE
    return evidence, "Give every rank the same number of batches, and the same reasons to stop."


def rank_lost(
    ending: Ending,
    phase: str | None,
    step: int,
    stack: Stack,
    hung: int | None = None,
    follows: int | None = None,
    disagreement: Disagreement | None = None,
    batches: UnevenBatches | None = None,
    full: tuple[str, float] | None = None,
) -> Words:
    why, advice = "", failures.advice(ending)
    if full and hung is None:
        likely, advice = failures.LIKELY[full[0]]
        why = likely.format(words.size(full[1]))
    elif hung is not None:
        why = f"The job was hanging by then, on rank {hung}."
        advice = f"Start with the hang on rank {hung}: a timeout or a person probably ended the job for it."
    elif disagreement:
        why, advice = _disagreement(disagreement, batches)
    elif batches:
        why, advice = _batches(batches), _UNEVEN_ADVICE
    if follows is not None:
        why = why or f"Rank {follows} went first."
        advice = f"Start with rank {follows}: this one probably followed it."
    how = f"{failures.how(ending)}{_place(phase, step, stack)}."
    return " ".join(filter(None, (how, *failures.details(ending.bye), why))), advice


def not_learning(step: int, steps: int, not_finite: int, skipped: int, alike: list[int], ranks: int) -> Words:
    what = [f"the loss was NaN or infinite in {not_finite}"] * bool(not_finite)
    what += [f"the update was skipped in {skipped}"] * bool(skipped)
    evidence = f"Of the {steps} steps from step {step} on, {' and '.join(what)}."
    if alike:
        evidence += f" It began in the same step on {few_ranks(alike)}."
    elif ranks > 1:
        evidence += " This rank saw it first."
    if not_finite:
        return evidence, (
            f"Stop the job, and resume from a checkpoint before step {step}. Look at that step's batch, "
            "the learning rate, and any division or logarithm in the loss."
        )
    return evidence, (
        "The gradients overflow at every loss scale. Train in bf16, "
        "or find the operation with torch.autograd.detect_anomaly()."
    )


def _place(phase: str | None, step: int, stack: Stack) -> str:
    return (f", in {phase}" if phase else "") + f", after step {step}{where(stack)}"


def _advice(rank: Culprit) -> str:
    if not rank.is_silent and rank.device and rank.device.busy and rank.is_waiting is False:
        return "Look in dmesg for an XID, and for a kernel that does not end, then restart from a checkpoint."
    if not rank.is_silent and rank.has_own_stack:
        return (
            f"See what it waits for{where(rank.stack)[1:]}. It may be storage, a lock or another process. "
            "If it does not go on, restart from a checkpoint."
        )
    native = f"`py-spy dump --native --pid {rank.pid}`{failures.on_host(rank.host)}"
    command = native if rank.pid else "`py-spy dump`"
    return f"Take its stack with {command}, check its GPU and storage, then restart from a checkpoint."


def _silence(rank: Culprit) -> str:
    age = rank.heartbeat_age
    return "" if age is None else f"Its last heartbeat is {duration(age)} old, so its GPU's state is unknown."


def _device_state(rank: Culprit) -> str:
    if (device := rank.device) is None or device.busy is None:
        return ""
    in_host_phase = f" in {rank.host_phase}" if rank.host_phase else ""
    if not device.busy:
        return f"Its GPU is idle, and its host is {'waiting' if rank.is_waiting else 'stuck'}{in_host_phase}."
    doing = {True: "waits for a collective", False: "is stuck", None: "has unfinished work"}[rank.is_waiting]
    state = f"Its GPU {doing}" + (f" in {device.phase}" if device.phase else "")
    if device.steps_behind:
        return f"{state} while its host is {counted(device.steps_behind, 'step')} ahead."
    return f"{state} while its host is{in_host_phase}." if in_host_phase else f"{state}."


def _disagreement(found: Disagreement, batches: UnevenBatches | None) -> Words:
    is_about_sizes, sides = len({side.call.op for side in found.sides}) == 1, []
    for call, ranks in [*found.sides[:-1][: SIDES_TOLD - 1], found.sides[-1]]:
        size = f" of {call.bytes:,.0f} bytes" if is_about_sizes else ""
        verb = "is" if len(ranks) == 1 else "are"
        sides.append(f"{rank_list(ranks)} {verb} in {call.op}{size}{at(call.site)}")
    why = f"The ranks disagree on collective {found.number:,} of group {found.group}: {'; '.join(sides)}."
    why += f" {_batches(batches)}" if batches else ""
    if found.batches:
        return why, _UNEVEN_ADVICE
    if is_about_sizes:
        return why, "Give it tensors of one shape on every rank: pad them, or use all_gather_object."
    return why, (
        "Every rank of a group must make the same collectives in one order. Look for a branch on the "
        "rank or on the data. To run a model on one rank alone, unwrap it first."
    )


def _batches(batches: UnevenBatches) -> str:
    ahead, most, behind, fewest = batches
    more = "one more batch" if most - fewest == 1 else f"{most - fewest:,} more batches"
    who = f"{rank_list(ahead).capitalize()} {'has' if len(ahead) == 1 else 'have'}"
    return f"{who} {more} than {rank_list(behind)}: {most:,} against {fewest:,}."
