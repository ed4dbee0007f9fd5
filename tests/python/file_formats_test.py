"""Job files against their schema, and data files against NumPy."""

import json
import re

import numpy as np
import pytest
import yaml
from support import ROOT, run_program

jsonschema = pytest.importorskip("jsonschema")

# Each key of the schema is used here, and the loader takes it.
EVERYTHING = """
modules:
  - k.cu
  - {file: k.cu, include: [.], define: {TILE: 32, ON: null}, flags: [-O3], compiler: NVCC}
  - {source: "// nothing", unchecked: true}
sizes: {n: 4, m: 2 * n}
params: {p: {dtype: F32, value: 2}, times: {dtype: int64}}
operators:
  last: {identity: 0, combine: b, commutative: false}
  kernels: {init: start, combine: join}
paths: {main: {place: host}}
device_launch: false
data:
  x: {dtype: f32, shape: [n, n], fill: 0, tile: [2, 2], frozen: false}
  y: {like: x}
  c: {dtype: c64, values: [{re: 1, im: 2}]}
  f: {file: f.npy, format: npy, copy: move}
  g: {file: f.npz, key: arr_0}
  w: {stored: w}
  v: {copy_of: w}
  go: {token: true}
  s: {dtype: {struct: S, bytes: 8}}
  b: {bundle: {one: {dtype: i8}}}
tasks:
  - {for_each: "", over: [[1, 3], n], read: {a: x}, write: [y], update: c, name: first,
     reduce: {f: sum, r: {op: max, reset: true, data: s}}, place: "device:0", path: main}
  - {kernel: k, grid: 1, block: [1, n], cluster: [1], shared: 8, cooperative: true, after: [first],
     symbols: {u: x, t: {read: y}},
     args: [null, {read: x}, {write: y}, {update: c}, {reduce: f, op: sum, reset: true},
            {param: p}, {struct: [{i32: n}]}, {data: y, offset: 1}]}
  - {copy: x, to: y}
  - {for_each: "", use: {a: x}}
  - {fill: y, value: {param: p}}
  - {call: gemm, args: {a: x, b: x, c: y, x: x, y: y, keys: x, values: y, alpha: p, beta: 0.5,
     trans: true, trans_a: true, trans_b: false, unit: true, uplo: lower, side: left, op: sum,
     q: y, r: y, u: y, s: y, vt: y, w: y, v: y, bias: y, keep: y, count: y, axes: [0]}}
  - {capture: g, args: []}
  - {graph: child.yaml, bind: {u: y}, sizes: {k: n}, params: {q: p}}
  - {for: z, range: [0, 1], tasks: [{emit: x}]}
  - {save: x}
  - {repeat: times, index: pass, tasks: [{signal: e}]}
  - {while: s, limit: 3, on_limit: stop, index: pass, tasks: [{await: e}]}
  - {if: s, tasks: [], else: []}
outputs: [y]
"""


@pytest.fixture(scope="module")
def schema():
    schema = json.loads(run_program("weft", "schema").ok().stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


class Yaml12(yaml.SafeLoader):
    """As editors read it: `y` and `ON` are text."""


Yaml12.add_constructor(
    "tag:yaml.org,2002:bool",
    lambda _, node: {"true": True, "false": False}.get(node.value.lower(), node.value),
)


@pytest.fixture
def load(tmp_path):
    (tmp_path / "k.cu").write_text("")
    (tmp_path / "child.yaml").write_text(
        "{sizes: {k: 1}, params: {q: {dtype: f32}}, data: {u: {}}}"
    )
    np.save(tmp_path / "f.npy", np.float32(1))
    np.savez(tmp_path / "f.npz", np.float32(1))

    def load(job):
        (tmp_path / "job.json").write_text(json.dumps(job))
        return run_program("weft", "validate", "--offline", tmp_path / "job.json")

    return load


def maps_in(node):
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list):
        for item in node:
            yield from maps_in(item)


def keys_of(schema):
    return {key for node in maps_in(schema.schema) for key in node.get("properties", ())}


@pytest.mark.parametrize(
    "example", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name
)
def test_each_example_fits_the_schema(schema, example):
    schema.validate(yaml.load(example.read_text(), Yaml12))


def test_the_loader_takes_every_key_of_the_schema(schema, load):
    job = yaml.load(EVERYTHING, Yaml12)
    schema.validate(job)
    load(job).ok()
    assert keys_of(schema) <= {key for node in maps_in(job) for key in node}


def test_the_schema_and_the_loader_refuse_the_same_keys(schema, load):
    job = yaml.load(EVERYTHING, Yaml12)
    offered = set()
    for node in list(maps_in(job)):
        node["zzzzzz"] = 1
        run = load(job)
        if "unknown key" in run.stderr:
            assert not schema.is_valid(job), node
            offered |= set(re.findall(r"\w+", run.stderr.partition("the keys here are")[2]))
        elif run.code == 0:
            assert schema.is_valid(job), node
        del node["zzzzzz"]
    assert "cooperative" in offered
    assert offered - keys_of(schema) <= set(schema.schema["$defs"]["dtype"]["anyOf"][0]["enum"])


@pytest.mark.parametrize(
    "job",
    [
        "tasks: [{kernel: k, grid: 1}]",
        "tasks: [{emit: x, signal: e}]",
        "tasks: [{signal: e, place: gpu}]",
        "tasks: [{kernel: k, grid: [1, 1, 1, 1], block: 1}]",
        "tasks: {signal: e}",
        "data: {x: {dtype: f33}}",
        "data: {2x: {dtype: f32}}",
        "data: {x: {dtype: f32, shape: [1, 1, 1, 1, 1, 1, 1, 1, 1]}}",
        "modules: [{file: k.cu, source: ''}]",
    ],
)
def test_the_schema_and_the_loader_refuse_the_same_shapes(schema, load, job):
    assert not schema.is_valid(yaml.safe_load(job))
    assert load(yaml.safe_load(job)).code == 2


def through_daemon(daemon, file, *flags):
    daemon.weft("data", "put", "x", file, *flags).ok()
    daemon.weft("data", "get", "x", "back.npy").ok()
    return np.load(daemon.directory / "back.npy")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", ">i2", "<u8", ">f2", ">f8", "<c8", ">c16"])
def test_an_npy_file_is_read_as_numpy_reads_it(cpu_daemon, version, order, dtype):
    values = np.arange(24).reshape(2, 3, 4) * (1 + 2j if "c" in dtype else 1)
    with (cpu_daemon.directory / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, values.astype(dtype, order=order), version)
    assert np.array_equal(through_daemon(cpu_daemon, "x.npy"), values.astype(dtype))


def test_records_may_mix_byte_orders(cpu_daemon):
    inner = [("u", ">u2"), ("c", ">c8")]
    mixed = np.dtype([("flag", "u1"), ("é", ">f8", (2,)), ("inner", inner, (2,)), ("n", "<i4")])
    records = np.array([(k, (k, 2.5), [(258, 1j), (k, 2)], -k) for k in range(3)], mixed)
    np.save(cpu_daemon.directory / "x.npy", records)
    read = through_daemon(cpu_daemon, "x.npy", "--dtype", "Record")
    assert read.tobytes() == records.astype(mixed.newbyteorder("<")).tobytes()


@pytest.mark.parametrize(
    ("text", "matrix"),
    [
        ("real general\n2 3\n1\n2\n3\n0\n5\n6", [[1, 3, 5], [2, 0, 6]]),
        ("integer symmetric\n3 3\n1\n2\n3\n4\n5\n6", [[1, 2, 3], [2, 4, 5], [3, 5, 6]]),
        ("real skew-symmetric\n3 3\n1\n2\n3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        ("complex hermitian\n2 2\n1 0\n2 3\n4 0", [[1, 2 - 3j], [2 + 3j, 4]]),
    ],
)
def test_a_dense_matrix_market_file_is_read_by_columns(cpu_daemon, text, matrix):
    cpu_daemon.write("m.mtx", "%%MatrixMarket matrix array " + text)
    assert through_daemon(cpu_daemon, "m.mtx").tolist() == matrix
    job = "data: {D: {file: m.mtx, dtype: c64}, S: {file: m.mtx, format: csr}}\noutputs: [D, S]"
    cpu_daemon.run_job(job, "--out", ".").ok()
    dense = np.load(cpu_daemon.directory / "D.npy")
    assert dense.tolist() == matrix
    assert np.load(cpu_daemon.directory / "S.value.npy").tolist() == dense[dense != 0].tolist()


@pytest.mark.parametrize(
    ("text", "flags", "fault"),
    [
        ("array real general\n2000000000 2000000000\n1", [], "m.mtx:3: the file is truncated"),
        ("array real general\n1 2\n1 2", [], "m.mtx:3: expected a value on each line"),
        ("array complex general\n1 1\n1 2", ["--dtype", "f64"], "doesn't fit f64"),
        ("array complex hermitian\n1 1\n1 2", [], "only real numbers on its diagonal"),
        ("coordinate real general\n1 1 0", [], "format: csr"),
    ],
)
def test_a_bad_dense_matrix_is_refused_at_its_line(cpu_daemon, text, flags, fault):
    file = cpu_daemon.write("m.mtx", "%%MatrixMarket matrix " + text)
    run = cpu_daemon.weft("data", "put", "x", file, *flags)
    assert run.code == 2
    assert fault in run.stderr
