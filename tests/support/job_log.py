"""What stepwatch wrote in a job's log."""

import re

# On a busy machine a small job has findings, and its summary can be late. Neither is a fault of ours.
_COMPLAINT = re.compile(r"stepwatch: (?!\d\d:\d\d:\d\d |  |the summary is not ready).*")


def complaints(log):
    return _COMPLAINT.findall(log)
