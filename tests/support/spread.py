"""One job, played both to a daemon that sees every rank and to several that each see some."""

import itertools
import json
import subprocess
from collections import defaultdict

from stepwatch.daemon.metrics.exposition import render
from tests.support.daemon import hello, step
from tests.support.node import Node
from tests.support.programs import ROOT, require_program

SCRAPE_SECONDS, TICK_SECONDS = 15, 7.5
RULE_FILES = [str(ROOT / "prometheus/rules" / name) for name in ("scores.yml", "verdicts.yml")]


class Spread:
    def __init__(self, places, a_node, description, **config):
        """`places` has each rank's coordinates. A node holds `a_node` ranks in a row."""
        self.whole, self.a_node = Node(**config), a_node
        self.nodes = [Node(**config) for _ in range(0, len(places), a_node)]
        keys = {"world_size": len(places), "description": description}
        self._links = [
            [
                node.connect(hello("job", rank, coordinates=place, **keys))
                for node in (self.whole, self.nodes[rank // a_node])
            ]
            for rank, place in enumerate(places)
        ]
        self.seconds, self.scrapes = 0.0, 0
        self._ticks = self._steps = 0
        self._series = defaultdict(dict)

    def take_step(self, length, records):
        """`records` has the other keys of each rank's message."""
        self.seconds += length
        while (at := self._ticks * TICK_SECONDS) < self.seconds:
            self._ticks += 1
            self._move_to(at)
            for node in (self.whole, *self.nodes):
                node.examine()
            if at >= self.scrapes * SCRAPE_SECONDS:
                self._scrape()
        self._move_to(self.seconds)
        self._steps += 1
        for links, keys in zip(self._links, records, strict=True):
            for link in links:
                link.send(step(length, step=self._steps, **keys))

    @property
    def findings(self):
        """Pairs of cause and rank that hold, for the daemon that sees every rank."""
        return {(each.cause, rank) for _, rank, each in self.whole.engine.findings() if each.is_active}

    def ask_promtool(self, folder, answers):
        """Runs the rules over the scrapes. Empty if each expression ends with those labels and values."""
        checks = [
            {
                "expr": expression,
                "eval_time": f"{(self.scrapes - 1) * SCRAPE_SECONDS}s",
                "exp_samples": [{"labels": labels, "value": value} for labels, value in samples.items()],
            }
            for expression, samples in answers.items()
        ]
        series = [{"series": name, "values": self._values(each)} for name, each in self._series.items()]
        case = {"interval": f"{SCRAPE_SECONDS}s", "input_series": series, "promql_expr_test": checks}
        path = folder / "case.yml"
        path.write_text(
            json.dumps(
                {"rule_files": RULE_FILES, "evaluation_interval": f"{SCRAPE_SECONDS}s", "tests": [case]}
            )
        )
        done = subprocess.run([require_program("promtool"), "test", "rules", path], capture_output=True)
        return (done.stdout + done.stderr).decode() if done.returncode else ""

    def _move_to(self, seconds):
        for node in (self.whole, *self.nodes):
            node.now = 1000 + seconds

    def _scrape(self):
        for number, node in enumerate(self.nodes):
            for line in render(node.snapshot())[0].decode().splitlines():
                if 'training_job="job"' in line and "_bucket" not in line:
                    name, _, value = line.rpartition(" ")
                    self._series[name.replace("{", f'{{instance="{number}",')][self.scrapes] = value
        self.scrapes += 1

    def _values(self, by_scrape):
        """A series that a scrape no longer has is stale at once."""
        values = [by_scrape.get(number) for number in range(self.scrapes)]
        pairs = itertools.pairwise([None, *values])
        return " ".join(value or ("stale" if before else "_") for before, value in pairs)
