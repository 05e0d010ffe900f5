"""A few of the jobs that were measured on a real card. `make accuracy` rehearses them all."""

import pytest

from benchmarks.memory.rehearsed import rehearse
from benchmarks.memory.rows import load
from tests.support.programs import require_module, require_program


def rehearsal_of(name, file="measured.csv"):
    require_module("transformers"), require_program("g++")
    return rehearse(next(row for row in load(file) if row.cells["name"] == name))


@pytest.mark.parametrize("name", ["m001", "m004"], ids=["fsdp2", "ddp"])
def test_allocated_and_reserved_are_the_real_cards(name):
    rehearsal = rehearsal_of(name)
    assert (rehearsal.is_close, rehearsal.answer["verdict"]) == (True, "fits"), str(rehearsal)


def test_a_job_that_ran_out_of_memory_does_not_fit():
    assert rehearsal_of("m100", "out_of_memory.csv").answer["verdict"] == "does_not_fit"
