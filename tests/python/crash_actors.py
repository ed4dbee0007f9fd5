"""The clients of crash_test.py. Each knows what the next daemon may have of its data and jobs.

`step` does one thing, and raises grpc.RpcError or StoppingError if the daemon doesn't see it
through. `check` holds the next daemon to docs/admins/state-format.md, and returns what it found.
"""

import enum
import mmap
import os
import time
from typing import NamedTuple

import grpc
import numpy as np
from support import named, values_of

import weft
from weft import v1
from weft._shared import claim_descriptor

SIZE = 20_000
FAILED, GONE = "failed", "gone"

X = f'data {{name: "x" layout {{dtype: I64 shape: {SIZE}}}}} '
ADD = f"""tasks {{path: "p" for_each {{body: "x(i) += 1;" over {{end: {SIZE}}}
                                     operands {{data {{name: "x"}} access: UPDATE}}}}}} """
OWN = 'data {name: "own" layout {dtype: I64} fill {integer: 0}} '
SAVE_AND_EMIT = 'tasks {path: "p" save {name: "x"}} tasks {path: "p" emit {name: "own"}} '
CHECKPOINTS, PASSES, ADDS_IN_PASS = 3, 12, 50
GRAPHS = {
    "add": X + ADD,
    "checkpoints": f"{X}{OWN} tasks {{repeat {{count: {CHECKPOINTS} {ADD}{SAVE_AND_EMIT}}}}} {ADD}",
    "long": f"""{X}{OWN} outputs: "own" tasks {{repeat {{count: {PASSES} index: "pass"
        tasks {{path: "p" repeat {{count: {ADDS_IN_PASS} {ADD}
            tasks {{for_each {{body: "own += pass + 1;"
                               operands {{data {{name: "own"}} access: UPDATE}}}}}}}}}}
        {SAVE_AND_EMIT}}}}}""",
    "count": """data {name: "n" layout {dtype: I64}} outputs: "n"
        data {name: "step" stored {name: "step"}}
        tasks {for_each {body: "n += step;" operands {data {name: "n"} access: UPDATE}
                         operands {data {name: "step"} access: READ}}}""",
}


class End(enum.Enum):
    """How a daemon ended."""

    DRAINED = enum.auto()
    INTERRUPTED = enum.auto()
    KILLED = enum.auto()
    KILLED_IN_STOP = enum.auto()

    @property
    def is_stop(self):
        return self in (End.DRAINED, End.INTERRUPTED)


class StoppingError(Exception):
    """A daemon that is stopping has refused or interrupted a job."""


def events_of(stream):
    for batch in stream:
        for event in batch.events:
            if event.finished.state == v1.INTERRUPTED or (
                event.finished.error.code == grpc.StatusCode.UNAVAILABLE.value[0]
            ):
                raise StoppingError
            assert not event.finished.error.message, event
            yield event


def run(stub, graph, **options):
    request = v1.RunRequest(graph_id=graph, options=v1.RunOptions(**options))
    return events_of(stub.Run(iter([request])))


def job_named(stub, name):
    request = v1.ListJobsRequest()
    while True:
        page = stub.ListJobs(request)
        found = next((job for job in page.jobs if job.name == name), None)
        if found or not page.more:
            return found
        request.after_id = page.jobs[-1].id


def read(stub, name):
    """The one number that all of the data's elements are, or FAILED or GONE."""
    try:
        (number,) = np.unique(stub.get(name))
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.NOT_FOUND:
            return GONE
        if "is failed" in error.details():
            return FAILED
        raise
    return int(number)


class State(NamedTuple):
    """Of one name."""

    value: int | str
    saved: int | str
    changed: bool = False  # Since it was saved.

    def after(self, end):
        """What the next daemon may have."""
        crashed = State(FAILED, self.saved, True) if self.changed else self
        stopped = self if self.value in (FAILED, GONE) else State(self.value, self.value)
        if end == End.KILLED_IN_STOP:
            return {crashed, stopped}
        return {stopped if end.is_stop else crashed}


def state_of(stub, name):
    value = read(stub, name)
    return State(value, read(stub, name + "@saved"), value == FAILED)


class Actor:
    def __init__(self, name, graphs, dice):
        self.name, self.graphs, self.dice = name, graphs, dice
        self.handle = named(name)
        self.bound = {"bindings": {"x": self.handle}}
        self.doing = None
        self.on_begin = lambda _deed: None

    def do(self, deed, stub):
        self.doing = deed
        self.on_begin(deed)
        getattr(self, deed)(stub)
        self.doing = None


class Changer(Actor):
    """Changes and saves one array in every way that there is."""

    DEEDS = (
        *("upload", "replace", "restore", "delete", "save", "add", "add_atomically"),
        *("add_detached", "checkpoint", "lend", "break_loan", "look"),
    )

    def __init__(self, name, graphs, dice):
        super().__init__(name, graphs, dice)
        self.number = 0
        self.settle(State(GONE, GONE))

    def settle(self, state):
        self.state = state  # As last acknowledged.
        self.coming = state  # What the call in progress leads to.
        self.halfway = set()  # What it may leave if it is cut short.
        self.job = None  # The name of a detached job that is not known to have finished.
        self.accepted = False

    def step(self, stub):
        deeds = self.DEEDS
        if self.state.value == FAILED:
            deeds = ("upload", "replace", "restore", "delete", "look")
        elif self.state.value == GONE:
            deeds = ("replace", "look") + ("restore",) * (self.state.saved != GONE)
        self.do(self.dice.choice(deeds), stub)
        self.settle(self.coming)

    def fresh(self):
        """A number that the array has never had."""
        self.number += 1
        return self.number << 20

    def look(self, stub):
        assert state_of(stub, self.name)[:2] == self.state[:2]

    def upload(self, stub):
        number = self.fresh()
        self.coming = State(number, number)
        chunk = np.full(SIZE, number).tobytes()
        stub.Upload(iter([v1.UploadRequest(data=self.handle, chunk=chunk)]))

    def replace(self, stub):
        number = self.fresh()
        self.coming = State(number, number)
        stub.put(self.name, np.full(SIZE, number))

    def restore(self, stub):
        self.coming = State(self.state.saved, self.state.saved)
        stub.RestoreData(v1.RestoreDataRequest(data=self.handle))

    def delete(self, stub):
        self.coming = State(GONE, self.state.saved if self.state.value == FAILED else GONE)
        stub.FreeData(v1.FreeDataRequest(data=self.handle))

    def save(self, stub):
        self.coming = State(self.state.value, self.state.value)
        stub.SaveData(v1.SaveDataRequest(data=self.handle))

    def add(self, stub):
        self.coming = State(self.state.value + 1, self.state.saved, True)
        self.halfway = {State(FAILED, self.state.saved, True)}
        list(run(stub, self.graphs["add"], **self.bound))

    def add_atomically(self, stub):
        self.coming = State(self.state.value + 1, self.state.saved, True)
        list(run(stub, self.graphs["add"], atomic=True, **self.bound))

    def add_detached(self, stub):
        self.coming = State(self.state.value + 1, self.state.value + 1)
        self.job = f"{self.name}{self.fresh()}"
        atomic = self.dice.random() < 0.3
        options = {"detached": True, "name": self.job, "atomic": atomic, **self.bound}
        for event in run(stub, self.graphs["add"], **options):
            self.accepted |= event.HasField("accepted")

    def checkpoint(self, stub):
        saves = [self.state.value + 1 + count for count in range(CHECKPOINTS)]
        self.coming = State(saves[-1] + 1, saves[-1], True)
        self.halfway = {State(FAILED, saved, True) for saved in [self.state.saved, *saves]}
        self.halfway |= {State(saved, saved) for saved in saves}
        for event in run(stub, self.graphs["checkpoints"], **self.bound):
            # An emit acknowledges the save before it.
            if event.HasField("emit"):
                saved = saves.pop(0)
                self.state = State(saved, saved)
                self.halfway = {state for state in self.halfway if state.saved >= saved}

    def borrow(self, stub, number):
        """Returns the loan and its call, once it has written the number."""
        call = stub.LendData(v1.LendDataRequest(data=self.handle, place="host", writable=True))
        loan = next(call)
        try:
            descriptor = claim_descriptor(loan.slab)
        except (weft.Error, OSError):
            # Only the end of the daemon excuses this, and that ends the call too.
            next(call)
            raise
        with mmap.mmap(descriptor, loan.slab_bytes) as memory:
            os.close(descriptor)
            assert memory[: 8 * SIZE] == np.full(SIZE, self.state.value).tobytes()
            memory[: 8 * SIZE] = np.full(SIZE, number).tobytes()
        return loan, call

    def lend(self, stub):
        number = self.fresh()
        loan, call = self.borrow(stub, number)
        self.coming = State(number, self.state.saved, True)
        stub.EndLoan(v1.EndLoanRequest(id=loan.id))
        call.cancel()

    def break_loan(self, stub):
        _, call = self.borrow(stub, self.fresh())
        self.coming = State(FAILED, self.state.saved, True)
        call.cancel()
        if (found := read(stub, self.name)) != FAILED:
            assert found == self.state.value and stub.status().draining
            self.coming = self.state

    def allowed(self, stub, end):
        before = self.state.after(end)
        if self.job is None:
            # A drain lets a job finish.
            halfway = () if end == End.DRAINED else self.halfway
            return before.union(*(state.after(end) for state in [self.coming, *halfway]))
        job = job_named(stub, self.job)
        if job is None:
            assert not self.accepted
            return before
        outcome = stub.watch(job.id)
        if outcome.state == "SUCCEEDED":
            return {self.coming}
        assert not end.is_stop, outcome.info
        failed = State(FAILED, self.state.saved, True)
        if outcome.state == "INTERRUPTED":
            return before | {failed}
        assert outcome.state in ("FAILED", "REFUSED") and self.state.changed, outcome.info
        return {failed}

    def check(self, stub, end):
        allowed = self.allowed(stub, end)
        found = state_of(stub, self.name)
        assert found in allowed, f"{self.name} was {self.state}, and at {self.doing}"
        self.settle(found)
        return ["data " + (found.value if found.value in (FAILED, GONE) else "whole")]


class Suspender(Actor):
    """Runs a long job with checkpoints and emits, over many daemons, and suspends it at times."""

    DEEDS = ("start", "suspend", "resume", "watch")

    def __init__(self, name, graphs, dice):
        super().__init__(name, graphs, dice)
        self.first = 0  # The array's value before the job.
        self.job = None
        self.suspended = False
        self.events = []

    def step(self, stub):
        if self.job is None:
            self.do("start", stub)
        elif self.suspended:
            time.sleep(self.dice.uniform(0, 0.05))
            self.do("resume", stub)
        else:
            self.do(self.dice.choice(["suspend", "watch"]), stub)

    def start(self, stub):
        self.first += 1 << 20
        self.suspended, self.events = False, []
        stub.put(self.name, np.full(SIZE, self.first))
        options = {"detached": True, "name": f"{self.name}{self.first}", **self.bound}
        self.events = list(events_of(stub.start(GRAPHS["long"], **options)))
        self.job = self.events[0].job_id

    def suspend(self, stub):
        time.sleep(self.dice.uniform(0, 0.005))
        info = stub.SuspendJob(v1.SuspendJobRequest(id=self.job))
        assert info.state in (v1.SUSPENDED, v1.SUCCEEDED), info
        self.suspended = info.state == v1.SUSPENDED
        assert read(stub, self.name + "@saved") in self.checkpoints()

    def resume(self, stub):
        stub.ResumeJob(v1.ResumeJobRequest(id=self.job))
        self.suspended = False

    def emits(self):
        chunks = (event.emit for event in self.events if event.HasField("emit"))
        return [int(value) for _, value in values_of(chunks)]

    def checkpoints(self):
        """Those that can be the saved value, given the emits that have come."""
        return [self.first + ADDS_IN_PASS * done for done in range(len(self.emits()), PASSES + 1)]

    def watch(self, stub):
        """Takes the next event, if there can be one."""
        if not any(event.HasField("finished") for event in self.events):
            call = stub.WatchJob(v1.WatchJobRequest(id=self.job, after_sequence=len(self.events)))
            self.events.append(next(events_of(call)))
            call.cancel()
        event = self.events[-1]
        assert event.sequence == len(self.events)
        sums = [ADDS_IN_PASS * done * (done + 1) // 2 for done in range(1, PASSES + 1)]
        assert self.emits() == sums[: len(self.emits())]
        if event.HasField("finished"):
            whole = stub.watch(self.job).ok()
            assert whole.events == self.events
            assert self.emits() == sums and whole.outputs["own"] == sums[-1]
            (last,) = self.checkpoints()
            assert state_of(stub, self.name) == State(last, last)
            self.job = None

    def finish(self, stub):
        if self.job is not None:
            self.resume(stub)
        while self.job is not None:
            self.watch(stub)

    def check(self, stub, end):
        if self.job is None:
            unacknowledged = job_named(stub, f"{self.name}{self.first}")
            if self.doing != "start" or unacknowledged is None:
                return []
            self.job = unacknowledged.id
        info = stub.job(self.job)
        if self.doing not in ("suspend", "resume"):
            assert (info.state == v1.SUSPENDED) == self.suspended, info
        elif self.doing == "suspend" and self.suspended:
            assert info.state == v1.SUSPENDED, info
        self.suspended = info.state == v1.SUSPENDED
        assert read(stub, self.name + "@saved") in self.checkpoints()
        if info.state in (v1.QUEUED, v1.RUNNING):
            return ["long job going on"]
        if info.state not in (v1.SUSPENDED, v1.SUCCEEDED):
            assert info.state == v1.INTERRUPTED and not end.is_stop, info
            assert stub.watch(self.job, len(self.events)).events[-1].sequence == 2**52
            found = state_of(stub, self.name)
            assert found.value in (FAILED, found.saved)
            self.job = None
        return ["long job " + v1.JobState.Name(info.state).lower()]


class Submitter(Actor):
    """Sends bursts of keyed jobs that add 7 to their numbers, and watches some."""

    DEEDS = ("submit",)

    def __init__(self, name, graphs, dice):
        super().__init__(name, graphs, dice)
        self.number = self.last_id = 0
        self.accepted = {}  # From a number to its job.
        self.seen = {}  # From a job to its events.

    def options(self, number):
        inputs = {"n": np.int64(number).tobytes()}
        return {"detached": True, "idempotency_key": str(number), "tag": number, "inputs": inputs}

    def step(self, stub):
        # The daemon remembers only so many jobs.
        if len(self.accepted) > 200:
            stub.status()
            time.sleep(0.02)
        else:
            self.do("submit", stub)

    def submit(self, stub):
        numbers = range(self.number, self.number + self.dice.randint(1, 8))
        self.number = numbers.stop
        graph = self.graphs["count"]
        runs = [v1.RunRequest(graph_id=graph, options=self.options(n)) for n in numbers]
        for event in events_of(stub.Run(iter(runs))):
            assert event.job_id > self.last_id, event
            self.accepted[event.tag] = event.job_id
        job = self.accepted[numbers[0]]
        self.seen[job] = list(events_of(stub.WatchJob(v1.WatchJobRequest(id=job))))

    def check(self, stub, end):
        states = []
        for number, job in self.accepted.items():
            outcome = stub.watch(job)
            assert outcome.events == self.seen.get(job, outcome.events)
            if end.is_stop or outcome.state != "INTERRUPTED":
                assert outcome.ok().outputs["n"] == number + 7
            assert stub.run(self.graphs["count"], **self.options(number)).id == job
            states.append("short job " + outcome.state.lower())
        self.last_id = max(self.accepted.values(), default=self.last_id)
        self.accepted.clear()
        self.seen.clear()
        return states
