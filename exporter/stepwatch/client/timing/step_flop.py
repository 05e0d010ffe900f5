"""Decides which steps have their FLOP counted, which slows them, and gives the others theirs from a table."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from time import monotonic

from stepwatch.client.record import StepRecord
from stepwatch.client.timing.flop_table import Call, FlopTable, Shapes, Work

MAX_COUNTS, SECONDS_A_COUNT = 48, 60.0  # steps that may be counted at once, and the time that earns one more
RECOUNT_SECONDS = 300.0
MAX_CALLS, MAX_PRODUCTS = 1024, 500_000  # in a step
MAX_OTHER_PRODUCTS = 20_000  # so that a long evaluation is not slowed


class StepFlop:
    def __init__(self) -> None:
        self.switch: Callable[[bool], None] | None = None  # whether products are seen
        self.nodes_made: Callable[[], int] = int  # by autograd on this thread, ever
        self.is_counting = False
        self.begin_trial()

    def begin_trial(self) -> None:
        self.abandon()
        self._table = FlopTable()
        self._last: Work | None = None
        self._wants_count, self.is_possible = True, True
        self._credit, self._counted_at = float(MAX_COUNTS), monotonic()
        self._paused: tuple[int, int] | None = None  # the thread, and its nodes
        self._begin_step()

    def _begin_step(self) -> None:
        self._calls: list[Call] = []
        self._is_whole = True  # all of its calls are known
        self._backwards = self._teachers = self._first_node = self._products = self._other_products = 0
        self._nodes: int | None = 0
        self._flop = self._of_teachers = 0.0

    def call(self, model: int, shapes: Shapes | None, is_first_work: bool) -> None:
        calls, last = self._calls, self._last
        if shapes is None or len(calls) >= MAX_CALLS:
            self._is_whole = False
            self.abandon()
            return
        call = model, shapes
        if not calls:
            self._first_node = self.nodes_made()
            if is_first_work and not (self.is_counting or self._backwards):
                is_new = last is not None and last.calls[:1] != (call,)
                if self._wants_count or (
                    last and is_new and not self._table.flop_of(last._replace(calls=(call, *last.calls[1:])))
                ):
                    self._count()
        calls.append(call)

    def backward(self, is_replayed: bool = False) -> None:
        self._backwards += 1
        if self._calls:
            self._nodes = None if is_replayed else self.nodes_made() - self._first_node

    def add(self, flop: float) -> None:
        self._flop += flop
        self._products += 1
        if self._products > MAX_PRODUCTS:
            self.give_up()

    def add_other(self, of_a_possible_teacher: float) -> None:
        self._of_teachers += of_a_possible_teacher
        self._other_products += 1
        if self._other_products > MAX_OTHER_PRODUCTS:
            self.abandon()

    def settle_teachers(self, confirmed: int) -> None:
        if confirmed:
            self._teachers += confirmed
            self._flop += self._of_teachers
        self._of_teachers = 0.0

    def pause(self) -> None:
        """The compiler must meet PyTorch's own kernels, and what it runs is no part of the step."""
        self._paused = self._paused or (get_ident(), self.nodes_made())
        if self.is_counting and self.switch:
            self.switch(False)

    def resume(self) -> None:
        paused, self._paused = self._paused, None
        if paused and paused[0] == get_ident():
            self._first_node += self.nodes_made() - paused[1]
        if self.is_counting and self.switch:
            self.switch(True)

    def abandon(self) -> None:
        """Some of this step's products will not be seen."""
        if self.is_counting and self.switch:
            self.is_counting = False
            self.switch(False)

    def give_up(self) -> None:
        """Nor will those of later steps."""
        self.abandon()
        self.is_possible = False

    def end_step(self, record: StepRecord) -> None:
        if self._is_whole and self.is_possible:
            work = self._last = Work(tuple(self._calls), (self._backwards, self._teachers), self._nodes)
            flop: float | None = self._flop
            if not self.is_counting:
                flop = self._table.flop_of(work)
                self._wants_count = flop is None or monotonic() > self._counted_at + RECOUNT_SECONDS
            elif flop:
                self._wants_count = not self._table.learn(work, flop)
            else:
                self._credit -= MAX_COUNTS / 4  # a model with no products is seldom worth another look
            if flop:
                record.add_figures({"flop": flop, "flop_steps": 1})
        self._begin_step()
        if not (self._wants_count and self._count()):
            self.abandon()

    def _count(self) -> bool:
        now = monotonic()
        credit = min(MAX_COUNTS, self._credit + (now - self._counted_at) / SECONDS_A_COUNT)
        if credit < 1 or not self.is_possible or self.switch is None:
            return False
        self._credit, self._counted_at, self.is_counting = credit - 1, now, True
        self._flop = self._of_teachers = self._other_products = 0
        self.switch(True)
        return True
