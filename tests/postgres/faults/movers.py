"""A mover in a process of its own, which a test can step, freeze and kill."""

import logging
import multiprocessing
import os
import signal
from contextlib import suppress

import psycopg

from shardwright.ledger.connection import connect
from shardwright.ledger.state import read_links
from shardwright.move.cleanup import closing_steps
from shardwright.move.errors import MoveError
from shardwright.move.mover import carry_out_move
from shardwright.move.sessions import ADMIN_SETTINGS, Limits

LIMITS = Limits(lease=3, workers=2)
"""A short lease only makes the tests quicker. What releases a bucket is left at its defaults."""

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__])


def _clean_up(conninfos):
    source, target = (connect(conninfo, "closer", ADMIN_SETTINGS) for conninfo in conninfos.values())
    with source, target:
        for link in read_links(source):
            yield from closing_steps(link, dict(zip(conninfos, (source, target), strict=True)))


def _work(pipe, move, conninfos, cleans_up, sabotage):
    logging.basicConfig(format=f"%(asctime)s mover {os.getpid()}: %(message)s")
    if sabotage:
        sabotage()
    stepping = True

    def report(steps):
        nonlocal stepping
        for step in steps:
            if stepping:
                pipe.send(step)
                stepping = pipe.recv()

    report(carry_out_move(move, *conninfos.values(), LIMITS))
    if cleans_up:
        with suppress(MoveError, psycopg.Error):  # the operator would try again, and so does the test
            report(_clean_up(conninfos))


class Mover:
    """`conninfos` are the source's and the target's, by name. It waits after each step until told to go on."""

    def __init__(self, move, conninfos, cleans_up=False, sabotage=None):
        self._pipe, theirs = _processes.Pipe()
        arguments = (theirs, move, conninfos, cleans_up, sabotage)
        self._process = _processes.Process(target=_work, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self._waiting = False

    def step(self, timeout=60):
        """The next step that it finishes, or None if none is finished in time."""
        if self._waiting:
            self._pipe.send(True)
        self._waiting = self._pipe.poll(timeout)
        return self._pipe.recv() if self._waiting else None

    def run_until(self, wanted):
        while (step := self.step()) != wanted:
            assert step, f"the mover never finished {wanted}"

    def release(self):
        with suppress(BrokenPipeError):
            self._pipe.send(False)
        return self

    def freeze(self):
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def _signal(self, number):
        if self._process.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()
        self._process.join()

    def has_ended(self, timeout=0):
        self._process.join(timeout)
        assert self._process.exitcode in (None, 0), f"the mover crashed with {self._process.exitcode}"
        return self._process.exitcode == 0

    def wait(self):
        assert self.has_ended(120), "the mover did not finish"
