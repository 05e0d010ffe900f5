"""The seconds that a collective or a message takes, within a node and between nodes."""

from __future__ import annotations

import math
from typing import NamedTuple

from stepwatch.model.collectives import bus_factor
from stepwatch.model.speed.card import Card

_EACH_TO_EACH = (
    "all_to_all",
    "send",
    "recv",
)  # no ring passes these on, so each GPU has only its own adapter


class Transfer(NamedTuple):
    op: str
    bytes: float  # of the whole array
    ranks: int
    nodes: int
    peer: int | None = None  # of a message, as a rank of the world


def usual_gigabits(card: Card) -> float:
    """For each GPU, as the card's reference systems have."""
    return 100.0 if not card.chip.nvlink_gb_s else 400.0 if card.chip.generation >= (9, 0) else 200.0


def transfer_seconds(transfer: Transfer, card: Card, gigabits: float) -> float:
    (op, size, ranks, nodes, _), fitted = transfer, card.fitted
    if ranks < 2:
        return fitted["kernel_seconds"]
    on_a_node, link = max(1, ranks // nodes), "nvlink" if card.chip.nvlink_gb_s else "pcie"
    rate = (card.chip.nvlink_gb_s or card.chip.pcie_gb_s) * 1e9
    rate *= fitted[f"{link}_pair_share" if on_a_node <= 2 else f"{link}_share"]
    if op == "all_reduce" and link == "nvlink" and nodes == 1:
        rate *= fitted["all_reduce_gain"]
    moved = size * (bus_factor(op, ranks) or 1.0)
    seconds = fitted["collective_seconds"] + moved / rate * (on_a_node > 1)
    if nodes == 1:
        return seconds + fitted["node_hop_seconds"] * (ranks - 1)
    adapters = 1 if op in _EACH_TO_EACH else on_a_node
    share = fitted["network_share" if adapters == 1 else "rails_share"]
    across = (size * (1 - 1 / nodes) if op == "all_to_all" else moved) / (
        adapters * gigabits * 1e9 / 8 * share
    )
    # A sum can go up and down a tree. The rest go round a ring.
    hops = 2 * (math.log2(nodes) + on_a_node) if op == "all_reduce" else ranks - 1
    return max(seconds, across) + fitted["network_hop_seconds"] * hops
