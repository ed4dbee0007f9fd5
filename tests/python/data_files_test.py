"""Files as SciPy, NumPy and spreadsheets write them."""

import gzip
import json

import numpy as np
import pytest

io = pytest.importorskip("scipy.io")
sparse = pytest.importorskip("scipy.sparse")
dice = np.random.default_rng(0)


def read(daemon, file, more=""):
    daemon.run_job(f"data: {{A: {{file: {file}{more}}}}}\noutputs: [A]", "--out", "out").ok()
    out = daemon.directory / "out"
    if "csr" not in more:
        return np.load(out / "A.npy")
    return [np.load(out / f"A.{member}.npy") for member in ("row_start", "column", "value")]


def refusal(daemon, file, more=""):
    run = daemon.run_job(f"data: {{A: {{file: {file}{more}}}}}")
    assert run.code == 2
    return run.stderr


def assert_same_rows(found, matrix):
    rows = sparse.csr_array(matrix)
    rows.sum_duplicates()
    for ours, theirs in zip(found, (rows.indptr, rows.indices, rows.data), strict=True):
        assert ours.tolist() == theirs.tolist()


REAL = dice.normal(size=(4, 4)) * 10.0 ** dice.integers(-300, 300, (4, 4))
COMPLEX = dice.normal(size=(4, 4)) + 1j * dice.normal(size=(4, 4))
MATRICES = {
    "real": REAL,
    "f32": dice.normal(size=(2, 5)).astype("f4"),
    "edges": np.array([[np.inf, -np.inf, 5e-324], [-0.0, 1.7976931348623157e308, 2**53 + 2]]),
    "symmetric": REAL + REAL.T,
    "skew": REAL - REAL.T,
    "complex": COMPLEX,
    "hermitian": COMPLEX + COMPLEX.conj().T,
    "i64": np.array([[2**53 + 1, -(2**63)], [0, 2**63 - 1]]),
    "u64": np.array([[2**64 - 1, 3]], "u8"),
    "i32": np.array([[1, -2], [-2, 0]], "i4"),
}


@pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)
@pytest.mark.parametrize(("name", "opener"), [("m.mtx", open), ("m.MTX.gz", gzip.open)])
def test_a_matrix_market_file_gives_scipys_values(cpu_daemon, matrix, name, opener):
    for written in (matrix, sparse.coo_array(matrix)):
        with opener(cpu_daemon.directory / name, "wb") as file:
            io.mmwrite(file, written, comment="Université\nin two lines")
        with opener(cpu_daemon.directory / name, "rb") as file:
            expected = io.mmread(file)
        assert_same_rows(read(cpu_daemon, name, ", format: csr"), expected)
        if written is matrix:
            assert read(cpu_daemon, name).tolist() == expected.tolist()


def test_nans_and_the_sign_of_zero_are_kept(cpu_daemon):
    io.mmwrite(cpu_daemon.directory / "m.mtx", np.array([[np.nan, -0.0]]))
    values = read(cpu_daemon, "m.mtx")
    assert np.isnan(values[0, 0]) and np.signbit(values[0, 1])


@pytest.mark.parametrize(
    "text",
    [
        b"real general\n% Universit\xe9\n2 2 1\n1 2 3\n",
        b"pattern general\n2 2 1\n1 2 7\n",
        b"real general\r\n2 2 3\r\n2 1 0.1\r\n1 1 1\r\n2 1 0.2\r\n",
    ],
)
def test_an_untidy_matrix_market_file_is_read_as_scipy_reads_it(cpu_daemon, text):
    (file := cpu_daemon.directory / "m.mtx").write_bytes(
        b"%%MatrixMarket matrix coordinate " + text
    )
    assert_same_rows(read(cpu_daemon, "m.mtx", ", format: csr"), io.mmread(file))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_gives_the_array_that_is_named(cpu_daemon, save):
    first, second = np.arange(720).reshape(2, 3, 4, 5, 6).T, np.float32([1, 2])
    save(cpu_daemon.directory / "one.npz", first)
    save(cpu_daemon.directory / "two.npz", x=first, A=second)
    save(cpu_daemon.directory / "other.npz", x=first, y=second)
    np.testing.assert_array_equal(read(cpu_daemon, "one.npz"), first, strict=True)
    np.testing.assert_array_equal(read(cpu_daemon, "two.npz"), second, strict=True)
    np.testing.assert_array_equal(read(cpu_daemon, "two.npz", ", key: x"), first)
    assert 'one of "x", "y"' in refusal(cpu_daemon, "other.npz")
    assert 'no array "z"' in refusal(cpu_daemon, "one.npz", ", key: z")
    cpu_daemon.weft("data", "put", "w", "other.npz", "--key", "y").ok()
    assert cpu_daemon.stub().get("w").tolist() == [1, 2]


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("dtype", ["f4", "c16", "i8", "?"])
def test_a_sparse_npz_of_any_format(cpu_daemon, form, dtype):
    dense = (dice.integers(0, 9, (6, 8)) * (dice.random((6, 8)) < 0.4)).astype(np.dtype(dtype))
    matrix = sparse.bsr_array(dense, blocksize=(3, 2)) if form == "bsr" else sparse.coo_array(dense)
    sparse.save_npz(cpu_daemon.directory / "m.npz", matrix.asformat(form))
    found = read(cpu_daemon, "m.npz", ", format: csr")
    np.testing.assert_array_equal(
        sparse.csr_array(tuple(found[::-1]), (6, 8)).toarray(), dense, strict=True
    )
    assert "format: csr" in refusal(cpu_daemon, "m.npz")


def test_a_sparse_npz_with_an_index_outside_it_is_refused(cpu_daemon):
    parts = {"format": b"csr", "shape": [1, 2], "data": [1.0], "indptr": [0, 1], "indices": [2]}
    np.savez(cpu_daemon.directory / "m.npz", **parts)
    assert "don't make a sparse matrix" in refusal(cpu_daemon, "m.npz", ", format: csr")


def safetensors(**tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (dtype, values) in tensors.items():
        offsets = [len(data), len(data := data + values.tobytes())]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def test_a_safetensors_file(cpu_daemon):
    weights = np.arange(6, dtype="f4").reshape(2, 3)
    halves = (weights.view("u4") >> 16).astype("u2")
    content = safetensors(w=("F32", weights), h=("BF16", halves), e=("F8_E4M3", np.uint8([1])))
    (cpu_daemon.directory / "m.safetensors").write_bytes(content)
    for key in ("w", "h", "h, dtype: bf16"):
        np.testing.assert_array_equal(read(cpu_daemon, "m.safetensors", f", key: {key}"), weights)
    assert "F8_E4M3" in refusal(cpu_daemon, "m.safetensors", ", key: e")


@pytest.mark.parametrize("name", ["m.npz", "m.safetensors", "m.mtx.gz"])
def test_a_damaged_file_is_refused(cpu_daemon, name):
    file, values = cpu_daemon.directory / name, dice.random((30, 30))
    if name == "m.npz":
        np.savez(file, values)
        whole = file.read_bytes()
        file.write_bytes(whole[:1000] + bytes([whole[1000] ^ 1]) + whole[1001:])
        assert "damaged" in refusal(cpu_daemon, name)
    elif name == "m.safetensors":
        whole = safetensors(w=("F64", values))
    else:
        io.mmwrite(cpu_daemon.directory / "m.mtx", values)
        whole = gzip.compress((cpu_daemon.directory / "m.mtx").read_bytes())
    file.write_bytes(whole[:-5])
    assert "truncated" in refusal(cpu_daemon, name)


@pytest.mark.parametrize(
    "text",
    [
        b"1.5,2\n-3,4e2",
        b"\xef\xbb\xbf1.5,2\r\n\r\n-3,4E+02\r\n,\r\n",
        b"1,5;2\r\n-3;400\r\n",
        b"sep=;\n1.5;2;\n-3;400;\n",
        b"x\ty\r1.5\t2\r-3\t400\r",
        b'"width; in\n""cm""",H\xf6he\n"1.5", 2 \n-3,400\n',
        b'"1,5",2\n-3,400\n',
        "Results\nx,y\ncm,kg\n1.5,2\n\N{MINUS SIGN}3,400".encode(),
    ],
)
def test_a_csv_file_as_spreadsheets_save_it(cpu_daemon, text):
    (cpu_daemon.directory / "t.CSV").write_bytes(text)
    assert read(cpu_daemon, "t.CSV").tolist() == [[1.5, 2], [-3, 400]]


def test_one_column_is_a_vector_unless_a_shape_is_stated(cpu_daemon):
    cpu_daemon.write("t.csv", "id\n9007199254740993\nTRUE\n")
    assert read(cpu_daemon, "t.csv").tolist() == [2**53 + 1, 1]
    assert read(cpu_daemon, "t.csv", ", shape: [2, 1], dtype: f32").tolist() == [[2**53], [1]]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("1,2\n3", "t.csv:2: this row has 1 values"),
        ("1,2\n,4", "t.csv:2: column 1: the cell is empty"),
        ("1,x\n3,4", 't.csv:1: column 2: "x" isn\'t a real number'),
        ('"1,234",2\n3,4', "thousands separator"),
        ("1.234;2,5\n3;4", "thousands separator"),
        ("price\n1,5\n2,5", "this row has 2 values, and the first has 1"),
        ("a,b\n", "no numbers"),
    ],
)
def test_a_csv_file_that_could_be_misread_is_refused(cpu_daemon, text, fault):
    cpu_daemon.write("t.csv", text)
    assert fault in refusal(cpu_daemon, "t.csv")


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("x.dat", b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
        ("x.npy", b"MATLAB 5.0 MAT-file", "a MATLAB file"),
        ("x.parquet", b"", "a Parquet file"),
        ("x.mtx.bz2", b"BZh91AY", "a bzip2 file"),
    ],
)
def test_another_format_is_refused_by_its_name(cpu_daemon, name, content, kind):
    (cpu_daemon.directory / name).write_bytes(content)
    assert f"this is {kind}" in refusal(cpu_daemon, name)
