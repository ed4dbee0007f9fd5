"""Each device has its own turns, and jobs go where there is room. The devices here are CPUs."""

import json
import os
import signal
from contextlib import ExitStack, contextmanager

import grpc
import numpy as np
import pytest
from sharing_test import Lab, churn, churned, job, operand, repeat, scalar
from support import Outcome, eventually, named, refusal

from weft import v1

DEVICES = [f"device:{number}" for number in range(4)]
TENANTS = ["ada", "bob", "eve", "kim"]
CONFIG = f"""
    admins: {{users: [{os.getuid()}]}}
    defaults: {{native_code: true}}
    tenants: {{ada: {{}}, bob: {{}}, eve: {{}}, kim: {{}}, narrow: {{devices: [2, 3]}}}}
"""
ENDLESS = 2**62


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(devices=4, config=CONFIG)


@pytest.fixture
def lab(daemon):
    return Lab(daemon)


def on(place, task):
    return {**task, "place": place}


def seconds_by_place(stub, name):
    keys = [v1.ListUsageRequest.DEVICE, v1.ListUsageRequest.JOB]
    used = {}
    for row in stub.ListUsage(v1.ListUsageRequest(keys=keys)).rows:
        if row.job_name == name:
            used[row.place] = used.get(row.place, 0) + row.device_seconds
    return used


def place_of(stub, name, content=None, **options):
    """Runs a short job under a new name, and returns the device that it used."""
    stub.submit(content or job(churn()), name=name, **options).ok()
    (place,) = seconds_by_place(stub, name)
    return place


@contextmanager
def running(stub, name, *tasks, **fields):
    """Gives the id and the devices of an endless loop over the tasks."""
    job_id = stub.submit(job(repeat(ENDLESS, *tasks), **fields), name=name, detached=True).id
    try:
        yield job_id, sorted(eventually(lambda: seconds_by_place(stub, name)))
    finally:
        ended = stub.CancelJob(v1.CancelJobRequest(id=job_id))
    assert ended.state == v1.CANCELLED


def test_four_tenants_hold_a_device_each_at_the_same_time(lab):
    stubs = [lab[tenant] for tenant in TENANTS]
    with ExitStack() as stack:
        jobs = [stack.enter_context(running(stub, "busy", churn())) for stub in stubs]
        assert sorted(place for _, (place,) in jobs) == DEVICES
        before = lab.seconds()
        eventually(lambda: all(now > before[name] + 0.2 for name, now in lab.seconds().items()))
        assert [stub.job(id).waits_for for stub, (id, _) in zip(stubs, jobs, strict=True)] == [
            ""
        ] * 4
    assert [stub.job(id).stats.pauses for stub, (id, _) in zip(stubs, jobs, strict=True)] == [0] * 4


def test_a_tenants_independent_jobs_spread_over_the_devices(lab):
    with ExitStack() as stack:
        jobs = [stack.enter_context(running(lab["ada"], name, churn())) for name in "abcd"]
        assert sorted(place for _, (place,) in jobs) == DEVICES


def test_jobs_stay_with_their_data_until_a_rival_makes_moving_it_worth_while(lab):
    stub, count = lab["bob"], 0
    stub.put("kept", np.uint32(0))
    data = [{"name": "x", "stored": {"name": "kept"}}]

    def step(task=None):
        nonlocal count
        count += 1
        return place_of(stub, f"step{count}", job(task or churn(), data=data))

    assert [step(on("device:2", churn())), step(), step()] == ["device:2"] * 3
    with running(lab["ada"], "rival", on("device:2", churn())):
        moved = step()
        assert moved != "device:2" and step() == moved
    assert stub.get("kept") == churned([0] * count)


def test_load_does_not_part_a_job_from_its_modules_variables(lab):
    source = "__device__ unsigned calls; __global__ void count(unsigned* x) { *x = ++calls; }"
    task = {"kernel": {"name": "count", "grid": [1], "block": [1], "arguments": [operand("x")]}}
    stub = lab["bob"]
    graph = stub.register({**job(task), "modules": [{"source": source}]})
    assert stub.run(graph).ok().outputs["x"] == 1
    with running(lab["ada"], "rival", on("device:0", churn())):
        assert [stub.run(graph).ok().outputs["x"] for _ in range(3)] == [2, 3, 4]


def test_jobs_that_each_need_the_same_two_devices_all_get_on(lab):
    data = [scalar("x"), scalar("y")]

    def on_both(first, second):
        return on(first, churn()), on(second, churn(data="y"))

    with (
        running(lab["ada"], "both", *on_both("device:0", "device:1"), data=data),
        running(lab["eve"], "one", on("device:1", churn())),
    ):
        both = job(repeat(200, *on_both("device:1", "device:0")), data=data)
        outcome = lab["bob"].submit(both).ok()
    assert outcome.outputs["x"] == churned([0] * 200)
    assert outcome.stats.pauses > 0


def test_a_job_on_the_host_takes_no_turn(start_daemon):
    lab = Lab(start_daemon(config=CONFIG))
    stub = lab["bob"]
    with running(lab["ada"], "rival", churn()):
        before = lab.seconds()["bob"]
        outcome = stub.submit(job(repeat(200, on("host", churn())))).ok()
        assert (outcome.stats.pauses, lab.seconds()["bob"]) == (0, before)
    assert outcome.outputs["x"] == churned([0] * 200)


def test_a_tenant_keeps_to_its_devices(lab):
    stub = lab["narrow"]
    with running(stub, "a", churn()) as (_, first), running(stub, "b", churn()) as (_, second):
        assert sorted(first + second) == ["device:2", "device:3"]
        assert place_of(stub, "c") in ("device:2", "device:3")
    refused = stub.submit(job({**on("device:1", churn()), "name": "mix"}))
    assert refused.state == "REFUSED"
    assert 'task "mix" is placed on device:1, but the job may use only device:2, device:3' in (
        refused.error.message
    )
    stub.put("lent", np.uint32(1))
    loan = stub.LendData(v1.LendDataRequest(data=named("lent"), place="device:0"))
    assert refusal(next, loan).code() == grpc.StatusCode.PERMISSION_DENIED


def test_a_run_can_ask_for_devices_among_its_tenants(lab):
    graph = lab["ada"].register(job(churn()))
    for number in (3, 1, 3):
        before = seconds_by_place(lab["ada"], "asks")
        lab["ada"].run(graph, devices=[number], name="asks").ok()
        after = seconds_by_place(lab["ada"], "asks")
        assert [place for place in after if after[place] != before.get(place)] == [DEVICES[number]]
    assert place_of(lab["narrow"], "asks", devices=[0, 3]) == "device:3"
    assert "no device to run on" in lab["narrow"].submit(job(churn()), devices=[0]).error.message
    assert "device:99" in Outcome(lab["ada"].start(job(churn()), devices=[99])).error.message


def test_a_reload_moves_a_tenant_to_its_new_devices(daemon, lab):
    stub = lab["narrow"]
    stub.put("kept", np.uint32(0))
    graph = stub.register(job(churn(), data=[{"name": "x", "stored": {"name": "kept"}}]))
    stub.run(graph, name="before").ok()
    daemon.write("weftd.yaml", CONFIG.replace("[2, 3]", "device:1"))
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: "config_reloaded" in daemon.log())
    assert stub.run(graph, name="after").ok().outputs["x"] == churned([0, 0])
    assert [*seconds_by_place(stub, "before"), *seconds_by_place(stub, "after")] == [
        "device:2",
        "device:1",
    ]


@pytest.mark.parametrize("text", ["[]", "[host]", "[0, x]", "-1", "{a: 1}", "[31]"])
def test_a_bad_list_of_devices_is_refused(start_daemon, text):
    with pytest.raises(RuntimeError, match="devices"):
        start_daemon(config=json.dumps({"tenants": {"ada": {"devices": "@"}}}).replace('"@"', text))
