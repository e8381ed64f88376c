"""Files of inputs and of recorded outputs."""

import io
import math
import resource
import zipfile

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ulpwatch
from tests.helpers import cli, spelt, strict_json
from ulpwatch.reference.errors import UnsupportedError, UsageError
from ulpwatch.reference.formats import FORMATS, widen
from ulpwatch.subjects.files import datafiles

F32 = FORMATS["float32"]
X, Y = [0.5, -1.25, math.inf], [np.float32(0.1), -2.0, 1.0]


def read(path, content, wanted=("x", "y"), fmt=F32):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return datafiles.read(path, wanted, fmt)


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n0.5,0.1\n-1.25,-2\ninf,1\n",
        "0.5,0.1\n-1.25,-2\ninf,1",
        "\ufeffY , X\r\n0.1 , 0.5\r\n\r\n-2 , -1.25\r\n1 , Infinity\r\n,\r\n",
        "Run of 2 May, on a phone\n\nsep=;\nx;y\n0,5;0,1\n\N{MINUS SIGN}1,25;-2\ninf;1\n",
        "Gemessen, café\nInput\tOutput\n5e-1\t1E-1\n-1.25\t-2\ninf\t1\n".encode("cp1252"),
        '"x","y"\r"0,5","0,1"\r"-1,25","-2"\r"inf","1"\r',
        ",x,y,note\n0,0x1p-1,0x1.99999ap-4,a\n1,-0X1.4P+0,-2,\n2,inf,1,b\n",
        "# x y\n 0.5   0.1\n-1.25  -2\n# a remark\n inf    1\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, content):
    assert spelt(read(tmp_path / "a.CSV", content).values) == spelt([X, Y])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no row of numbers"),
        ("x,y\n", "no row of numbers"),
        ("a,b\n1,2\n", "the columns a, b"),
        ("1,2,3\n", "3 unnamed"),
        ("x,y,x\n1,2,3\n", "two columns named x"),
        ("x,x2,y\n1,2,3\n", "x2 column"),
        ("x,y\n1,2\n3,oops\n", "line 3: 'oops' is not a number"),
        ("x,y\n1,2\n3\n4,5\n", "line 3: It has 1 field"),
        ("x,y\n1,\n2,\n", "no value in its y column"),
        ("x,y\n0,5,0,1\n", "decimal commas"),
        ("x;y\n1,234;2\n", "ambiguous"),
        ("x;y\n1,5;2.5\n", "ambiguous"),
        ("x,y\n0x3f800000,1\n", "bits"),
        ("x,y\n1,2\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_csv_that_cannot_be_trusted(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path / "a.csv", content)


@given(st.integers(1, 2**23 - 2), st.sampled_from(["float16", "bfloat16", "float32"]))
def test_a_decimal_is_rounded_once(tmp_path_factory, ordinal, dtype):
    """A hair above a midpoint, which its float64 would be."""
    fmt = FORMATS[dtype]
    ordinal = int(fmt.ordinals(np.array([1.0]))[0]) + ordinal % 2 ** (fmt.precision - 1)
    low, high = widen(fmt.at(np.array([ordinal, ordinal + 1])))
    path = tmp_path_factory.getbasetemp() / "once.csv"
    assert read(path, f"{(low + high) / 2:.40f}1", ["x"], fmt).values[0].tolist() == [high]


def test_doubts_are_noted(tmp_path):
    (_, y), notes = read(tmp_path / "a.csv", "x,y\n1,0.84270078\n2,\n")
    assert math.isnan(y[1])
    assert "1 empty y" in notes[0]
    assert read(tmp_path / "a.csv", "x,y\n1,0.84270078\n").notes == []


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def test_arrays(tmp_path):
    x = np.float32([[0.1, 2], [3, 4]])
    brain = FORMATS["bfloat16"]
    values, notes = read(
        tmp_path / "a.npy", saved(np.save, np.asfortranarray(x).astype(">f4")), ["x"], brain
    )
    assert (values[0].tolist(), "1 values" in notes[0]) == ([0.10009765625, 2, 3, 4], True)
    raw = saved(np.savez, activations=x.astype(ml_dtypes.bfloat16))
    assert spelt(read(tmp_path / "a.npz", raw, ["x"]).values) == spelt(values)
    pairs = read(tmp_path / "a.npz", saved(np.savez, X=x, bias=x[1]), ["x", "x2"]).values
    assert pairs[1].tolist() == [3, 4, 3, 4]
    frame = pd.DataFrame({"y": np.float32([1, np.nan]), "x": x[1]}, index=[7, 3])
    assert spelt(read(tmp_path / "a.parquet", frame.to_parquet()).values) == spelt(
        [[3, 4], [1, np.nan]]
    )


@pytest.mark.parametrize(
    ("name", "content", "error", "message"),
    [
        ("a.npz", saved(np.savez, x=np.ones(3, "f4"), y=np.ones(2, "f4")), UsageError, "shape"),
        (
            "a.npz",
            saved(np.savez, a=np.ones(3), b=np.ones(3)),
            UsageError,
            "holds a, b. It needs x, y",
        ),
        (
            "a.npz",
            saved(np.savez, x=np.ones(3, "u2"), y=np.ones(3, "u2")),
            UsageError,
            "not their bits",
        ),
        ("a.npz", saved(np.savez, x=np.ones(0), y=np.ones(0)), UsageError, "0 values"),
        ("a.npz", saved(np.savez, x=np.array([{}]), y=np.array([{}])), UsageError, "Cannot read"),
        ("a.npz", saved(np.savez, x=np.ones(3), y=np.ones(3))[:99], UsageError, "Cannot read"),
        (
            "a.npz",
            saved(np.savez, x=np.ones(3), y=np.full(3, 0.1)),
            UnsupportedError,
            "0.1, which is not float32",
        ),
        (
            "a.npz",
            saved(np.savez, x=np.ones(3, "f2"), y=np.ones(3, "f2")),
            UnsupportedError,
            "is float16, not",
        ),
        ("a.parquet", b"x,y", UsageError, "Cannot read"),
        ("a.xlsx", b"", UsageError, "must end in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arrays_that_do_not_fit(tmp_path, name, content, error, message):
    with pytest.raises(error, match=message):
        read(tmp_path / name, content)


def test_too_many_values_are_refused_before_they_are_unpacked(tmp_path):
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", saved(np.lib.format.write_array_header_1_0, header))
    with pytest.raises(UsageError, match="It may hold 1 to"):
        datafiles.read(tmp_path / "a.npz", ["x"], F32)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".parquet", ".csv", ".tsv"])
@pytest.mark.parametrize("dtype", ["float8_e5m2", "float16", "bfloat16", "float64"])
def test_what_is_written_reads_back(tmp_path, suffix, dtype):
    fmt, path = FORMATS[dtype], tmp_path / f"a{suffix}"
    x = np.frombuffer(np.random.default_rng(0).bytes(4096), fmt.dtype)
    datafiles.write(path, {"x": x}, fmt)
    assert spelt(datafiles.read(path, ["x"], fmt).values) == spelt(x)
    with pytest.raises(UsageError, match="File exists"):
        datafiles.write(path, {"x": x[:1]}, fmt)


def test_an_exported_sweep_recorded_elsewhere_gives_the_same_figures(tmp_path):
    done = cli("export", "-f", "tanh", "-d", "f16", "-o", "in.npy", cwd=tmp_path)
    assert "65,536 inputs" in done.stdout
    x = np.random.default_rng(0).permutation(np.load(tmp_path / "in.npy"))
    with np.errstate(invalid="ignore"):
        np.savez(tmp_path / "out.npz", x=x, y=np.tanh(x))
    run = ulpwatch.audit(
        [f"file:{tmp_path}/out.npz", np.tanh], "tanh", ["f16", "f32"], range="-inf:inf"
    )
    recorded, wider, direct, _ = run.results
    fields = {"inputs", "exhaustive", "max_ulp", "mean_ulp", "misrounded", "worst", "faults"}
    assert recorded.model_dump(include=fields) == direct.model_dump(include=fields)
    assert (recorded.sweep, recorded.device, wider.status) == (
        "recorded",
        "recorded",
        "unsupported",
    )


def test_every_recorded_row_counts(tmp_path):
    (tmp_path / "a.csv").write_text("x,x2,y\n1,1,1.954\n1,1,0\n-0,-0,-0\n")
    options = ("-f", "add_gelu", "-d", "f16")
    (result,) = strict_json(cli("audit", "file:a.csv", *options, "--json", cwd=tmp_path).stdout)[
        "results"
    ]
    assert (result["inputs"], result["misrounded"], result["faults"]) == (3, 1, {"false_zero": 1})
    said = cli("explain", "add_gelu", "f16", "1,1", "2,2", "--subject", "file:a.csv", cwd=tmp_path)
    assert ("correctly rounded" in said.stdout, "no row for this input" in said.stdout) == (
        True,
        True,
    )
    with pytest.raises(UsageError, match="does not say its dtype"):
        ulpwatch.audit(f"file:{tmp_path}/a.csv", "add_gelu")


def test_replaying_inputs(tmp_path):
    x = np.random.default_rng(0).normal(0, 2, (100, 70)).astype("f4").repeat(2, axis=0)
    np.save(path := tmp_path / "a.npy", x)
    (result,) = ulpwatch.audit(np.tanh, "tanh", "f32", inputs=path, range="0:").results
    errors = ulpwatch.measure("tanh", "f32", x[x >= 0], np.tanh(x[x >= 0]))["ulp_error"].abs()
    assert (result.sweep, result.inputs, result.exhaustive) == ("inputs", len(errors), False)
    assert (result.max_ulp, result.mean_ulp) == pytest.approx((errors.max(), errors.mean()))
    assert len(result.inputs_sha256) == 64
    with pytest.raises(UsageError, match=r"Cannot read .*none.npy"):
        ulpwatch.audit(np.tanh, "tanh", "f32", inputs=tmp_path / "none.npy")


def test_what_pandas_writes_is_read_right_or_named(tmp_path):
    path, x = tmp_path / "a.csv", [0.5, 1.5, -2.0]
    assert read(path, pd.DataFrame(np.array([x, x]).T).to_csv()).values[0].tolist() == x
    with pytest.raises(UsageError, match="header that pandas writes"):
        read(path, pd.DataFrame(np.array([x, x]).T).to_csv(index=False))
    for name in (None, "values"):
        assert read(path, pd.Series(x, name=name).to_csv(), ["x"]).values[0].tolist() == x
    with pytest.raises(UsageError, match="header that pandas writes"):
        read(path, pd.Series(x).to_csv(index=False), ["x"])


@pytest.mark.parametrize("style", ["%f", "%g", "%.4e", "%.8g"])
def test_digits_lost_in_printing_are_not_blamed_on_the_kernel(tmp_path, style):
    x = np.float32(np.arange(-4000, 4000) / 1024)
    y = ulpwatch.reference.rounded("erf", "f32", x)

    def printed(style):
        return "x,y\n" + "".join(f"{a},{style % b}\n" for a, b in zip(x, y, strict=True))

    with pytest.raises(UsageError, match="too few digits"):
        read(tmp_path / "a.csv", printed(style))
    assert spelt(read(tmp_path / "a.csv", printed("%.9g")).values[1]) == spelt(y)


def test_a_failed_export_leaves_no_file(tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))

    options = ("-f", "erf", "-d", "f16", "-o", "x.csv")
    done = cli("export", *options, cwd=tmp_path, preexec_fn=small_disk)
    assert (done.returncode, "Traceback" in done.stderr, [*tmp_path.iterdir()]) == (2, False, [])
