"""Shared memory, loans through DLPack, and the examples that need other GPU libraries."""

import concurrent.futures
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import eventually

import weft

N = 1 << 18


@pytest.fixture
def sent(monkeypatch):
    """Counts the bytes of values that pass through gRPC, in either direction."""
    sizes = []

    def counting(function, size):
        return lambda *arguments: sizes.append(size(arguments[-1])) or function(*arguments)

    values = weft._values
    take = counting(values.Assembler.take, lambda chunk: len(chunk.data))
    monkeypatch.setattr(values.Assembler, "take", take)
    monkeypatch.setattr(weft._array, "byte_view", counting(values.byte_view, np.size))
    monkeypatch.setattr(weft._runnable, "to_bytes", counting(values.to_bytes, np.size))
    return sizes


def doubling(gpu):
    graph = gpu.graph()
    x = graph.data("x", "f32", N)
    graph.for_each("x(i) *= 2;", x=x.update(), over=x)
    graph.output(x)
    return graph


def test_large_values_skip_grpc_and_pipelined_runs_keep_their_own(gpu, sent):
    values = np.arange(N, dtype="f4")
    assert_array_equal(gpu.array(values[::-1]).numpy(), values[::-1])
    graph, jobs = doubling(gpu), []
    for step in range(8):
        values[0] = step
        jobs.append(graph.run(inputs={"x": values}))
    assert [job.wait()["x"][:2].tolist() for job in jobs] == [[2 * s, 2] for s in range(8)]
    assert sum(sent) == 0


def test_a_shared_array_passes_in_place_whole_or_in_part(gpu, sent, monkeypatch):
    monkeypatch.setattr(weft._shared.SharedMemory, "borrow", lambda *_: None)
    both = gpu.shared_array((2, N), "f32")
    both[0] = np.arange(N)
    doubling(gpu).run(inputs={"x": both[0]}, outputs={"x": both[1]}).wait()
    assert_array_equal(both[1], 2 * np.arange(N))
    gpu.array(both[1, 1:4]).numpy(out=both[0, 5:8])
    assert both[0, 4:9].tolist() == [4, 2, 4, 6, 8]
    assert sum(sent) == 0
    assert gpu.array(both[:, 1]).numpy().tolist() == [1, 2]


def test_shared_memory_goes_with_its_last_view(start_daemon):
    with weft.connect(start_daemon().address) as gpu:
        view = gpu.shared_array(64 << 20, "uint8")[1:]
        assert gpu.status().host_used_bytes >= view.nbytes
        del view
        eventually(lambda: gpu.status().host_used_bytes < 64 << 20)


def test_memory_for_passing_through_gives_way_to_a_tight_quota(start_daemon):
    daemon = start_daemon(config="defaults: {quotas: {host_memory: 64MiB}}")
    with weft.connect(daemon.address) as gpu:
        for size in (20 << 20, 40 << 20, 50 << 20):
            values = np.arange(size // 8)
            x = gpu.array(values)
            assert x.info().bytes == size
            x.free()


def test_numpy_changes_a_lent_array_between_two_jobs(gpu):
    x, graph = gpu.zeros((2, 3), "i32"), gpu.graph()
    graph.for_each("x(i, j) = 10 * x(i, j) + 1;", x=x.update(), over=x)
    graph.run()
    with x.lend(place="host") as loan:
        view = np.from_dlpack(loan)
        assert np.shares_memory(view, loan.numpy())
        later = graph.run()
        with pytest.raises(concurrent.futures.TimeoutError):
            later.wait(0.2)
        view += np.arange(6, dtype="i4").reshape(2, 3)
    view[...] = -1  # Too late to count.
    assert x.numpy().tolist() == [[11, 21, 31], [41, 51, 61]]
    with pytest.raises(weft.FailedPrecondition, match="has ended"):
        np.from_dlpack(loan)


def test_a_loan_for_reading_cannot_be_written(cpu):
    x = cpu.array([1.0, 2.0])
    with x.lend(writable=False) as loan:
        view = np.from_dlpack(loan)
        assert view.tolist() == [1, 2]
        assert not view.flags.writeable


def test_waiting_for_ones_own_loan_is_an_error_but_another_thread_waits(cpu):
    x, graph = cpu.array([1]), cpu.graph()
    graph.fill(x[:0], 0)
    graph.emit(x)
    seen = []
    with x.lend() as loan:
        for stuck in (x.numpy, x.free, graph.run().wait):
            with pytest.raises(weft.FailedPrecondition, match="on loan"):
                stuck()
        reader = threading.Thread(target=lambda: seen.append(x.item()))
        reader.start()
        loan.numpy()[0] = 5
    reader.join()
    assert seen == [5]
    with pytest.raises(weft.InvalidArgument, match="tiled"), cpu.zeros(4, "f4", tile=2).lend():
        pass


def test_an_exception_in_a_writable_loan_leaves_the_array_failed(cpu):
    x = cpu.array([1, 2])
    with pytest.raises(KeyError), x.lend(writable=False):
        raise KeyError
    assert x.numpy().tolist() == [1, 2]
    with pytest.raises(KeyError), x.lend() as loan:
        loan.numpy()[0] = 5
        raise KeyError
    with pytest.raises(weft.FailedPrecondition, match="loan"):
        x.numpy()
    x.set([3, 4])
    assert x.numpy().tolist() == [3, 4]


def test_a_loan_that_is_left_without_an_error_or_never_used_harms_nothing(cpu):
    def views(array):
        with array.lend() as loan:
            yield loan.numpy()

    stale = cpu.array([1.0], name="lent")
    x = cpu.array([1, 2], name="lent")
    generator = views(x)
    next(generator)[0] = 5
    generator.close()
    with pytest.raises(weft.InvalidArgument, match="replaced"), stale.lend():
        pass
    assert x.numpy().tolist() == [5, 2]


@pytest.mark.parametrize("cause", ["revoked", "restarted"])
def test_a_loan_that_is_cut_short_raises_at_its_end(start_daemon, cause):
    daemon = start_daemon()
    token = daemon.stub().CreateToken(weft.v1.CreateTokenRequest())
    with weft.connect(daemon.address, token=token.secret) as gpu:
        x = gpu.array([1, 2], name="x")
        with pytest.raises(weft.Error, match="loan of x was cut short"), x.lend() as loan:
            loan.numpy()[0] = 5
            if cause == "revoked":
                daemon.stub().RevokeToken(weft.v1.RevokeTokenRequest(id=token.id))
            else:
                daemon.kill()
                daemon.start()


@pytest.mark.gpu
def test_torch_sees_each_type_and_shape(start_daemon):
    torch = pytest.importorskip("torch")
    with weft.connect(start_daemon("--device-memory", "1GiB", backend="cuda").address) as gpu:
        for name, dtype in (("bf16", torch.bfloat16), ("i64", torch.int64), ("c64", torch.cfloat)):
            x = gpu.array([[1, 2, 3]], name)
            with x.lend() as loan:
                tensor = torch.from_dlpack(loan)
                assert (tensor.dtype, tensor.shape, tensor.is_cuda) == (dtype, (1, 3), True)
                tensor += 1
            with x.lend(writable=False) as loan:
                assert torch.from_dlpack(loan).tolist() == [[2, 3, 4]]
            assert x.numpy().tolist() == [[2, 3, 4]]
