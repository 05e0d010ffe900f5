"""An engine in this process, under a clock that the test moves."""

from stepwatch.config import Config
from stepwatch.daemon.metrics.exposition import render
from stepwatch.devices.reading import DeviceSnapshot
from stepwatch.engine import Clock, Engine, Peer
from stepwatch.engine.state.budget import UNLIMITED
from stepwatch.views.status import status_of
from tests.support.daemon import Scrape, lines


class Link:
    def __init__(self, node, user):
        self.was_hung_up = False
        self._conversation = node.engine.connect(Peer(user, self._hang_up))

    def _hang_up(self):
        self.was_hung_up = True

    def send(self, *messages):
        if self._conversation.receive(lines(*messages)):
            self._hang_up()
        return self

    def reply(self):
        return self._conversation.reply()

    def stop(self):
        """As when the daemon finds its process stopped."""
        self._conversation.note_process(is_stopped=True)

    def close(self):
        self._conversation.finish()
        self._conversation.close()


class Node:
    def __init__(self, budget=UNLIMITED, **config):
        self.now, self.wall_offset = 1000.0, 1.8e9
        self.engine = Engine(
            Config(**config), Clock(lambda: self.now, lambda: self.now + self.wall_offset), budget
        )
        self.devices = DeviceSnapshot()
        self.rules_may_fail = False

    @property
    def refused(self):
        return dict(+self.engine.refusals.counts)

    def connect(self, *messages, user=1000):
        return Link(self, user).send(*messages)

    def examine(self):
        for _ in self.engine.tick(self.devices):
            pass

    def snapshot(self, whole_run=False):
        self.engine.settle(self.devices)
        snapshot = self.engine.snapshot(self.devices, whole_run=whole_run)
        assert self.rules_may_fail or not any(snapshot.rule_failures.values()), snapshot.rule_failures
        return snapshot

    def status(self, whole_run=False):
        return status_of(self.snapshot(whole_run))

    def scrape(self):
        return Scrape(render(self.snapshot())[0].decode())
