"""Checks of booked time against what a script measured of itself, which hold on a busy machine too."""


def assert_recovered(scrape, spent, wall_seconds, estimated=(), **labels):
    """`spent` has the pauses in each phase, and `wall_seconds` is the script's time around all its steps.

    The real work beside the pauses belongs to some phase too, and grows with the machine's load. So a phase
    may exceed its pauses by that much, but may not fall short of them unless they are only `estimated`.
    """
    booked = scrape.by("phase", "phase_seconds_total", **labels)
    assert sum(booked.values()) <= 1.02 * wall_seconds, booked
    beside = max(0, sum(booked.values()) - sum(spent.values()))
    for phase, seconds in spent.items():
        least = 0.9 * seconds - (beside if phase in estimated else 0)
        assert least <= booked.get(phase, 0) <= 1.1 * seconds + beside, (phase, booked, spent)
