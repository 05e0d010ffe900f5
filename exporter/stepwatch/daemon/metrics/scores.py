"""How well each rank uses its time and its GPU: gauges over the window, and the counters behind them."""

from stepwatch.daemon.metrics.family import Family, Scope
from stepwatch.daemon.metrics.ranks import RANK_LABELS, each_rank
from stepwatch.engine.snapshot import RankView

SCORES = Scope[RankView](
    "Scores",
    RANK_LABELS,
    each_rank,
    (
        Family(
            "mfu_ratio",
            "Model FLOP a second over the GPU's dense peak, in the window. If absent, the status says why.",
            lambda r: r.rates.mfu,
        ),
        Family(
            "mfu_implausible",
            "1 while MFU is above 1, and otherwise absent. The tokens, the model or the peak are wrong.",
            lambda r: r.rates.mfu_is_implausible or None,
        ),
        Family(
            "goodput_ratio",
            "Forward, backward, optimizer and graph time over wall time, in the window.",
            lambda r: r.rates.goodput,
        ),
        Family("tokens_per_second", "Tokens a second, in the window.", lambda r: r.rates.tokens_per_second),
        Family(
            "samples_per_second", "Samples a second, in the window.", lambda r: r.rates.samples_per_second
        ),
        Family(
            "energy_per_token_joules",
            "GPU energy for each token, in the window.",
            lambda r: r.rates.joules_per_token,
        ),
        Family(
            "wall_seconds_total",
            "Productive and lost seconds together, over all attempts.",
            lambda r: r.totals.wall_seconds,
        ),
        Family(
            "productive_seconds_total",
            "Forward, backward, optimizer and graph time, without steps that a restart redid.",
            lambda r: r.totals.productive_seconds,
        ),
        Family(
            "lost_seconds_total",
            "The rest of the rank's time, by what took it.",
            lambda r: r.totals.lost_seconds,
            ("cause",),
        ),
        Family(
            "model_flop_total",
            "Model FLOP done. Its rate over that of stepwatch_peak_flop_total is MFU.",
            lambda r: r.totals.model_flop,
        ),
        Family(
            "peak_flop_total",
            "FLOP that the GPU could have done at its dense peak in the rank's wall time.",
            lambda r: r.totals.peak_flop,
        ),
        Family(
            "rank_energy_joules_total",
            "The GPU's energy while the rank ran, split evenly among the ranks on it.",
            lambda r: r.totals.energy_joules,
        ),
    ),
)
