"""Kills and stops a busy daemon at seeded points. The next must have all that was acknowledged.

WEFT_CRASH_KILLS and WEFT_CRASH_SEED choose the run. A stop follows every third kill.
"""

import itertools
import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from crash_actors import GRAPHS, Changer, End, StoppingError, Submitter, Suspender
from support import PATIENCE, children, eventually, is_running

from weft import v1

# gRPC itself cancels the calls that reach a server as it shuts down.
CUT_OFF = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
STOPS = (signal.SIGTERM, signal.SIGINT)
DEEDS = (*Changer.DEEDS, *Suspender.DEEDS, *Submitter.DEEDS)
# By default there is one during each deed, and two during each kind of stop.
TARGETS = (*DEEDS, *STOPS, *STOPS)
KILLS = int(os.environ.get("WEFT_CRASH_KILLS", len(TARGETS)))
SEED = int(os.environ.get("WEFT_CRASH_SEED", "1"))


def endings(dice):
    """For each daemon: the deed that it ends during, a signal that stops it, and if it's killed."""
    targets = itertools.cycle(dice.sample(TARGETS, len(TARGETS)))
    stops = itertools.cycle(STOPS)
    for number, target in zip(range(KILLS), targets, strict=False):
        if number % 3 == 0:
            yield dice.choice(DEEDS), next(stops), False
        yield (dice.choice(DEEDS), target, True) if target in STOPS else (target, None, True)


class Trial:
    def __init__(self, daemon, dice):
        self.daemon, self.dice = daemon, dice
        self.stub = daemon.stub()
        self.stub.put("step", 7)
        graphs = {name: self.stub.register(text, name=name) for name, text in GRAPHS.items()}
        self.changers = [Changer(name, graphs, random.Random(dice.random())) for name in "abc"]
        self.suspenders = [Suspender(name, graphs, random.Random(dice.random())) for name in "st"]
        submitter = Submitter("n", graphs, random.Random(dice.random()))
        self.actors = [*self.changers, *self.suspenders, submitter]
        self.stop_seconds = dict.fromkeys(STOPS, 0.05)  # As each last took.
        self.ending = threading.Event()
        self.tally = Counter()

    def load(self, actor):
        try:
            while True:
                actor.step(self.stub)
        except StoppingError:
            assert self.ending.is_set()
        except grpc.RpcError as error:
            if error.code() not in CUT_OFF or not self.ending.is_set():
                raise

    def end(self, stop, kills):
        process, began = self.daemon.process, time.monotonic()
        self.ending.set()
        if stop:
            process.send_signal(stop)
        if stop and kills:
            time.sleep(self.dice.uniform(0, self.stop_seconds[stop]))
        if kills:
            process.kill()
        code = process.wait(PATIENCE)
        if kills and code == -signal.SIGKILL:
            return End.KILLED_IN_STOP if stop else End.KILLED
        assert stop and code == 0
        self.stop_seconds[stop] = time.monotonic() - began
        return End.DRAINED if stop == signal.SIGTERM else End.INTERRUPTED

    def load_and_end(self, target, stop, kills):
        begun = threading.Event()
        self.ending.clear()
        with ThreadPoolExecutor(len(self.actors)) as pool:
            loads = [pool.submit(self.load, actor) for actor in self.actors]
            try:
                time.sleep(self.dice.uniform(0.02, 0.15))
                helpers = children(self.daemon.pid)
                for actor in self.actors:
                    actor.on_begin = lambda deed: deed == target and begun.set()
                eventually(lambda: begun.wait(0.1) or any(load.done() for load in loads))
                time.sleep(self.dice.expovariate(1 / 0.005))
                end = self.end(stop, kills)
            finally:
                self.daemon.kill()
        for load in loads:
            load.result()
        assert helpers
        eventually(lambda: not any(map(is_running, helpers)))
        self.stub.channel.close()
        return end

    def restart(self, *ending):
        end = self.load_and_end(*ending)
        self.tally["daemon " + end.name.lower().replace("_", " ")] += 1
        self.daemon.start()
        self.stub = self.daemon.stub()
        for actor in self.actors:
            if end == End.KILLED and actor.doing:
                self.tally[f"killed during {actor.doing}"] += 1
            self.tally.update(actor.check(self.stub, end))
            actor.doing = None


def test_nothing_acknowledged_is_lost_whenever_the_daemon_ends(start_daemon, tmp_path, backend):
    dice = random.Random(SEED)
    trial = Trial(start_daemon(state_dir=tmp_path, backend=backend), dice)
    for ending in endings(dice):
        trial.restart(*ending)
    print(dict(sorted(trial.tally.items())))

    for suspender in trial.suspenders:
        suspender.finish(trial.stub)
    names = ["step", *(actor.name for actor in trial.changers + trial.suspenders)]
    for name in names:
        trial.stub.put(name, 0)
    eventually(lambda: len(list(tmp_path.glob("tenants/*/data/*"))) == len(names))


def test_a_killed_daemon_takes_its_helpers_along_and_starts_again(start_daemon, tmp_path):
    daemon = start_daemon(state_dir=tmp_path / "state")
    keeper = daemon.stub().status().keeper_pid
    daemon.kill()
    eventually(lambda: not is_running(keeper))
    daemon.start()
    stub = daemon.stub()
    assert stub.is_serving()
    assert stub.put("x", np.arange(3.0)).layout.dtype == v1.F64
    assert stub.get("x").tolist() == [0, 1, 2]
    assert daemon.stop() == 0
