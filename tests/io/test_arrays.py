import gzip
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

from gpukern.io.read import table
from gpukern.io.read.options import ReadOptions
from gpukern.io.read.samples import Roles, read_samples, sample_batches

DATA = np.arange(15.0).reshape(5, 3) ** 2 + 0.5
FRAME = pd.DataFrame(DATA, columns=list("xyz"))
WRITTEN_BY_MATLAB = Path(scipy.io.__file__).parent / "matlab" / "tests" / "data"


def read(path, roles=None, **options):
    samples = read_samples(path, roles or Roles(), ReadOptions(**options))
    return np.hstack([samples.points, samples.values])


def save_v73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in variables.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "matrix.npy": lambda p: np.save(p, DATA),
    "fortran-big-endian.npy": lambda p: np.save(p, np.asfortranarray(DATA, ">f4")),
    "records.npy": lambda p: np.save(p, FRAME.to_records(index=False)),
    "matrix.npz": lambda p: np.savez(p, data=DATA, scale=2.0),
    "vectors.npz": lambda p: np.savez_compressed(p, **FRAME),
    "matrix.mat": lambda p: scipy.io.savemat(p, {"DATA": DATA, "note": "text", "n": 5}),
    "row-vectors.mat": lambda p: scipy.io.savemat(p, {k: v.to_numpy() for k, v in FRAME.items()}),
    "sparse.mat": lambda p: scipy.io.savemat(p, {"S": scipy.sparse.csc_array(DATA)}),
    "v73.mat": lambda p: save_v73(p, DATA=DATA),
    "frame.parquet": lambda p: FRAME.to_parquet(p),
    "libsvm-without-suffix": lambda p: dump_svmlight_file(DATA[:, :2], DATA[:, 2], str(p), zero_based=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_samples_plain_or_compressed(tmp_path, name):
    path, packed = tmp_path / name, tmp_path / f"{name}.gz"
    WRITERS[name](path)
    packed.write_bytes(gzip.compress(path.read_bytes()))
    np.testing.assert_array_equal(read(path), DATA)
    np.testing.assert_array_equal(read(packed), DATA)


@pytest.mark.parametrize("share", [0, 0.1, 0.9])
@pytest.mark.parametrize("name", ["matrix.npy", "vectors.npz", "row-vectors.mat", "v73.mat", "frame.parquet"])
def test_a_file_cut_short_is_refused_by_name(tmp_path, name, share):
    path = tmp_path / name
    WRITERS[name](path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"{name}: (cannot be read|the file is damaged or cut short)"):
        read(path)


@pytest.mark.skipif(not WRITTEN_BY_MATLAB.is_dir(), reason="this SciPy ships without its test data")
class TestFilesThatMatlabWrote:
    @pytest.mark.parametrize("version", ["4.2c_SOL2", "6.1_SOL2", "7.4_GLNX86"])
    def test_a_matrix_keeps_its_rows(self, version):
        values = read(WRITTEN_BY_MATLAB / f"testmatrix_{version}.mat", Roles(["1-4"], ["5"]))
        assert values.tolist() == [[1, 2, 3, 4, 5], [2, 0, 0, 0, 0], [3, 0, 0, 0, 0]]

    def test_a_v73_row_stays_a_row(self):
        values = read(WRITTEN_BY_MATLAB / "testhdf5_7.4_GLNX86.mat", Roles(targets=["9"]))
        np.testing.assert_allclose(values, [np.pi / 4 * np.arange(9)])

    @pytest.mark.parametrize(
        ("name", "message"),
        [
            ("testmulti", r"\(3 x 5\).*choose with `variables`"),
            ("test3dmatrix", r"shape \(2, 3, 4\)"),
            ("teststruct", "no numeric matrix"),
            ("testcomplex", "complex128, not real numbers"),
        ],
    )
    def test_what_is_no_table_is_refused(self, name, message):
        with pytest.raises(ValueError, match=message):
            read(WRITTEN_BY_MATLAB / f"{name}_7.4_GLNX86.mat", Roles(["1"], ["2"]))


@pytest.mark.parametrize("save", [save_v73, lambda p, **v: scipy.io.savemat(p, v)], ids=["v7.3", "v5"])
def test_variables_are_joined_side_by_side(tmp_path, save):
    path = tmp_path / "data.mat"
    save(path, X=DATA[:, :2], t=DATA[:, 2:], other=np.eye(2))
    np.testing.assert_array_equal(read(path, variables=("X", "t")), DATA)
    with pytest.raises(ValueError, match="differ in their number of rows"):
        read(path, variables=("X", "other"))
    with pytest.raises(ValueError, match="'Q' is not among"):
        read(path, variables=("Q",))


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    save_v73(tmp_path / "data.mat", DATA=DATA)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[matlab\]"'):
        read(tmp_path / "data.mat")


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.savez(tmp_path / "objects.npz", a=np.array([[{}, {}]]))
    with pytest.raises(ValueError, match="allow_pickle=False"):
        read(tmp_path / "objects.npz")


def test_a_sentinel_matches_in_the_precision_that_the_file_holds(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[0, 1], [2, -9999.9]], np.float32))
    assert read(tmp_path / "a.npy", nodata=("-9999.9",), drop_missing=True).tolist() == [[0, 1]]


def test_parquet_batches_are_bounded_and_number_their_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BATCH_BYTES", 160)
    path = tmp_path / "t.parquet"
    z = pd.array([None if i == 56 else i for i in range(100)], "Int64")
    pd.DataFrame({"site": "a", "x": np.arange(100.0), "z": z}).to_parquet(path)
    batches = list(sample_batches(path, Roles(["x"], ["z"]), ReadOptions(drop_missing=True)))
    assert [len(batch.points) + batch.left_out["dropped"] for batch in batches] == [10] * 10
    with pytest.raises(ValueError, match="row 57 has no value in column 'z'"):
        read(path, Roles(["x"], ["z"]))
    with pytest.raises(ValueError, match="row 1 has 'a' in column 'site', which is not a number"):
        read(path, Roles(["site", "x"]))


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_libsvm_text_takes_any_line_end(tmp_path, newline):
    (tmp_path / "rows").write_bytes(newline.join([b"+1 1:0.5 2:3", b"-1 2:4", b""]))
    assert read(tmp_path / "rows").tolist() == [[0.5, 3, 1], [0, 4, -1]]


def test_libsvm_features_keep_their_index_and_absent_ones_are_zero(data_dir):
    samples = read_samples(data_dir / "heart_scale", Roles(targets=["label"]))
    assert samples.points.shape == (270, 13)
    assert samples.points[0, [0, 10, 11]].tolist() == [0.708333, 0, 1]
    assert samples.values[:2, 0].tolist() == [1, -1]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.npy", lambda path: np.save(path, np.zeros((3, 50_000)))),
        ("a.libsvm", lambda path: path.write_text("1 1:1 50000:1\n")),
    ],
)
def test_the_limit_on_width_holds_for_every_format(tmp_path, name, write):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=r"50,000 columns, and a table may have at most 16,384.*transpose"):
        read(tmp_path / name)
