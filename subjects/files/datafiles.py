"""Files of inputs and outputs: NPY, NPZ, Parquet and CSV."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ulpwatch.reference import userfiles
from ulpwatch.reference.errors import UnsupportedError, UsageError, file_errors
from ulpwatch.reference.formats import FORMATS, Floats, Format, widen
from ulpwatch.reference.forms import ARGUMENTS
from ulpwatch.subjects.files import textfiles

MOST_VALUES = 2**25
MOST_TEXT_BYTES = 2**28
TEXT = (".csv", ".tsv", ".txt")
SUFFIXES = (".npy", ".npz", ".parquet", *TEXT)


class Columns(NamedTuple):
    values: list[Floats]
    notes: list[str]


def suffix_of(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{path.name} must end in one of {' '.join(SUFFIXES)}")
    return path.suffix.lower()


def read(path: Path, wanted: Sequence[str], given: Format, out: Format | None = None) -> Columns:
    """Read columns. Inputs alone are rounded to the format; with outputs, all must fit it."""
    suffix, notes = suffix_of(path), list[str]()
    formats = {name: (out or given) if name == "y" else given for name in wanted}
    arrays: list[NDArray[Any]]
    malformed = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)
    with file_errors(f"Cannot read {path}", UsageError, *malformed):
        if suffix not in TEXT:
            arrays = {".npy": _npy, ".npz": _npz, ".parquet": _parquet}[suffix](path, wanted)
        elif path.stat().st_size > MOST_TEXT_BYTES:
            raise UsageError(
                f"{path.name} is over {MOST_TEXT_BYTES >> 20} MiB. Use NPZ or Parquet."
            )
        else:
            arrays, notes = textfiles.read(path, formats)

    shape = arrays[0].shape
    _check_size(path, math.prod(shape))
    values = []
    for (name, fmt), array in zip(formats.items(), arrays, strict=True):
        if array.shape != shape and not (name in ARGUMENTS[1:] and array.shape == shape[-1:]):
            raise UsageError(f"In {path.name}, x has shape {shape} and {name} {array.shape}.")
        place = f"{name} in {path.name}"
        wide = np.broadcast_to(_numbers(place, array, fmt), shape).ravel()
        values.append(near := fmt.round(wide))
        moved = wide[(near != wide) & ~np.isnan(wide)]
        if "y" in wanted and (moved.size or array.itemsize < fmt.dtype.itemsize):
            held = f"holds {float(moved[0])!r}, which is" if moved.size else f"is {array.dtype},"
            raise UnsupportedError(f"{place} {held} not {fmt.name}.")
        if moved.size:
            notes.append(f"{moved.size:,} values of {place} were rounded to {fmt.name}.")
    return Columns(values, notes)


def write(path: Path, columns: Mapping[str, NDArray[Any]], fmt: Format) -> None:
    """Write a new file. A format that NumPy lacks goes as float32, which holds it exactly."""
    suffix, dtype = suffix_of(path), getattr(np, fmt.name, np.float32)
    with np.errstate(invalid="ignore"):
        arrays: dict[str, Any] = {name: column.astype(dtype) for name, column in columns.items()}
    if suffix == ".npy" and len(arrays) > 1:
        raise UsageError(
            "An NPY file holds one array. For several inputs, use NPZ, CSV or Parquet."
        )
    with userfiles.written_whole(path, overwrite=False) as file:
        if suffix == ".npy":
            np.save(file, arrays["x"])
        elif suffix == ".npz":
            np.savez(file, **arrays)
        elif suffix == ".parquet":
            import pyarrow as pa
            import pyarrow.parquet as pq

            pq.write_table(pa.table(arrays), file)
        else:  # the shortest decimal of the float64, which any parser reads back exactly
            rows = widen([*arrays.values()]).T.astype(object)
            separator = "\t" if suffix == ".tsv" else ","
            np.savetxt(file, rows, "%r", separator, header=separator.join(arrays), comments="")


def _check_size(path: Path, count: int) -> None:
    if not 0 < count <= MOST_VALUES:
        raise UsageError(f"{path.name} holds {count:,} values. It may hold 1 to {MOST_VALUES:,}.")


def _chosen(path: Path, names: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """The file's own spellings of the columns. A lone one is x, whatever its name."""
    listed = [name for name in names if not name.startswith("__index_level")]
    spelt = list(map(textfiles.column_name, listed))
    if len(listed) == len(wanted) == 1:
        return listed
    if any(spelt.count(name) != 1 for name in wanted) or textfiles.unused_input(spelt, wanted):
        raise UsageError(
            f"{path.name} holds {', '.join(listed)[:200]}. It needs {', '.join(wanted)}."
        )
    return [listed[spelt.index(name)] for name in wanted]


def _npy(path: Path, wanted: Sequence[str]) -> list[NDArray[Any]]:
    array = np.lib.format.open_memmap(path, "r")
    fields = {name: array[name] for name in array.dtype.names or ()} or {"one array": array}
    return [fields[name] for name in _chosen(path, fields, wanted)]


def _npz(path: Path, wanted: Sequence[str]) -> list[NDArray[Any]]:
    headers = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}
    arrays = []
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        for name in _chosen(path, members, wanted):
            with archive.open(members[name]) as member:
                shape, *_ = headers[min(np.lib.format.read_magic(member)[0], 2)](member)
                _check_size(path, math.prod(shape))  # before it is unpacked
                member.seek(0)
                arrays.append(np.lib.format.read_array(member, allow_pickle=False))
    return arrays


def _parquet(path: Path, wanted: Sequence[str]) -> list[NDArray[Any]]:
    """Read columns, with NaN for each null, since pandas writes NaN so."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        _check_size(path, file.metadata.num_rows)
        table = file.read(_chosen(path, file.schema_arrow.names, wanted))
    return [column.to_numpy() for column in table.columns]


def _numbers(place: str, array: NDArray[Any], fmt: Format) -> Floats:
    # NumPy saves bfloat16 and fp8 arrays as plain bytes.
    if array.dtype.kind == "V" and not array.dtype.names and array.itemsize <= 2:
        stored = fmt if array.itemsize == fmt.dtype.itemsize == 1 else FORMATS["bfloat16"]
        if stored.dtype.itemsize != array.itemsize:
            raise UnsupportedError(f"{place} is fp8, not {fmt.name}.")
        return widen(array.view(stored.dtype))
    if array.dtype.kind != "f" or array.itemsize > 8:
        raise UsageError(f"{place} has dtype {array.dtype}. Save floats, not their bits or text.")
    return widen(array)
