"""Each figure of a step, once, for the record, the messages, the totals, Prometheus and the report."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Field(NamedTuple):
    name: str
    merge: Literal["sum", "peak", "latest"]  # over several steps
    kind: Literal["count", "amount", "seconds", "number"]  # which sets its limit; a number has none
    series: str = ""  # its name in Prometheus, and in a rank's `figures`
    help: str = ""
    label: str = ""  # with one, a report's text and page show it too


# By phase, the field for the part of it in which the GPU had nothing to do.
IDLE = {phase: f"{phase}_idle" for phase in ("forward", "backward", "optimizer")}
STEP = (
    Field(
        "tokens",
        "sum",
        "amount",
        "tokens_total",
        "Tokens put through the model, padding included. Several ranks may count the same ones.",
    ),
    Field("positions", "sum", "amount"),  # in place of tokens, on a stage that is fed activations
    Field("token_pairs", "sum", "amount"),  # the sum over rows of length squared
    Field("samples", "sum", "amount", "samples_total", "Samples put through the model."),
    Field("flop", "sum", "amount"),  # of this rank's products, without recomputation
    Field("flop_steps", "sum", "count"),  # the steps that `flop` covers
    Field(
        "skipped",
        "sum",
        "count",
        "skipped_updates_total",
        "Steps whose update was not applied, as after an fp16 overflow.",
    ),
    Field("not_finite", "sum", "count"),  # steps with a loss that was NaN or infinite
    Field("loss", "sum", "number"),  # of the steps whose loss was read and finite
    Field("loss_steps", "sum", "count"),
    Field("zero_rate", "sum", "count"),  # steps whose learning rate was 0
    Field("recompiled", "sum", "count"),  # steps in which something was compiled again
    # Of the few batches whose mask was read: all tokens, the real ones, and rows times the longest.
    *(Field(name, "sum", "amount") for name in ("mask_tokens", "mask_real_tokens", "mask_longest_tokens")),
    Field("epochs", "sum", "count"),  # begun by the loader that feeds training
    Field("epoch_wait", "sum", "seconds"),  # for their first batches
    Field("own_gc", "sum", "seconds"),  # in the script's own gc.collect()
    *(Field(name, "sum", "seconds") for name in IDLE.values()),
)

# Of the last allocation that failed. The engine reads them from that record, and keeps them in no totals.
OF_A_FAILURE = (
    "failed_request",
    "allocated_at_failure",
    "reserved_at_failure",
    "steps_at_failure",  # on the host, which may be far ahead of its records
    "evaluation_growth",  # from batch to batch; only if it failed in evaluation
    "evaluation_gradients",  # 1 if they were on
    "leaked",
    "leaked_a_step",
    "batch_over_usual",  # only for a batch larger than any before
    "held_since_loading",
)
MEMORY = (
    Field("allocated", "latest", "amount", "memory_allocated_bytes", "Tensor memory at the last report."),
    Field(
        "peak_allocated",
        "peak",
        "amount",
        "memory_peak_allocated_bytes",
        "Highest tensor memory that the rank reported in the window.",
    ),
    Field("least_peak", "peak", "amount"),  # a lower bound, sent while the peak is unknown
    Field(
        "setup_peak",
        "peak",
        "amount",
        "memory_setup_peak_bytes",
        "Highest tensor memory before the first step. It hides a lower peak in training.",
    ),
    Field(
        "reserved",
        "peak",
        "amount",
        "memory_reserved_bytes",
        "Most memory that the rank's allocator held in the window.",
    ),
    Field(
        "retries",
        "sum",
        "count",
        "memory_allocator_retries_total",
        "Times that the allocator had to empty its cache to serve a request.",
    ),
    Field("out_of_memory", "sum", "count", "out_of_memory_errors_total", "Allocations that failed."),
    Field("capacity", "latest", "amount"),
    *(Field(name, "latest", "amount") for name in OF_A_FAILURE),
)

EFFICIENCY = (Field("memory", "latest", "number"), Field("parameter_update", "latest", "number"))

PUBLISHED = tuple(field for field in (*STEP, *MEMORY) if field.series)
