import fcntl
import os
import re
import signal
import subprocess

import pytest

from stepwatch.daemon.logs import MAX_WAITING_LINES
from tests.support.daemon import hello, step
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

FAILURE = {"type": "bye", "error": "ValueError", "error_message": "one\x1b[2J\nERROR forged"}


def test_a_finding_is_logged_as_it_comes_and_goes_with_its_text_quoted(make_daemon):
    daemon = make_daemon("show_error_messages: true").start()
    daemon.send(hello("a\nb", attempt=1), step(), FAILURE)
    wait_for(lambda: "job 'a\\nb' rank 0: rank_lost found: 'It ended with ValueError" in daemon.log)
    daemon.send(hello("a\nb", attempt=2), step())
    wait_for(lambda: "rank_lost ended after" in daemon.log)
    assert (daemon.log.count("rank_lost"), "\x1b" in daemon.log) == (2, False)


def test_a_finding_of_a_short_run_is_logged_too(daemon):
    daemon.send(hello(), *[step(0.1, phases={"data": 0.05, "forward": 0.05})] * 50, {"type": "bye"})
    wait_for(lambda: re.search("input_bound found.*\n.*input_bound ended", daemon.log))


def test_a_log_that_nobody_reads_stops_neither_scrapes_nor_the_exit(make_daemon):
    daemon, ranks = make_daemon(), MAX_WAITING_LINES + 200
    daemon.log_file.touch()
    daemon.process = process = subprocess.Popen(daemon.command, stderr=subprocess.PIPE, text=True)
    with process.stderr as log:
        daemon.url = next(filter(None, (re.search(r"serving (\S+)/metrics", line) for line in log)))[1]
        fcntl.fcntl(log, fcntl.F_SETPIPE_SZ, os.sysconf("SC_PAGE_SIZE"))

        def fail(job):
            daemon.send(hello(job, ranks))  # so that the job does not end after each
            daemon.send(*(line for rank in range(ranks) for line in (hello(job, rank), FAILURE)))
            daemon.scrape_when(lambda scrape: len(scrape.series("finding", training_job=job)) == ranks)

        fail("first")
        assert any("lines were dropped" in line for line in log)
        fail("second")
        assert daemon.stop(signal.SIGTERM) == 0
