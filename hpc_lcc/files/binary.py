"""NumPy, HDF5 and MATLAB files, each through its own library. No reader here can load a pickle."""

import zipfile
from collections.abc import Callable
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from hpc_lcc.errors import InputError
from hpc_lcc.files.extras import require
from hpc_lcc.files.locations import Location, reading
from hpc_lcc.files.matrix_market import densify

DEFAULT_MEMBER = "result"

_NUMPY_DAMAGE = (ValueError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile)
_MATLAB_TYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def read_npy(location: Location) -> np.ndarray:
    """The array, mapped into memory rather than read."""
    with reading(location, *_NUMPY_DAMAGE):
        with location.path.open("rb") as file:
            _refuse_pickle(location, file)
        return np.lib.format.open_memmap(location.path, mode="r")


def read_npz(location: Location) -> np.ndarray:
    """One array of the archive."""
    with reading(location, *_NUMPY_DAMAGE):
        member = location.choose(list_members(location))
        with zipfile.ZipFile(location.path) as archive, archive.open(f"{member}.npy") as file:
            _refuse_pickle(location, file)
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)


def read_hdf5(location: Location) -> Any:
    """The data set, left on disk. Its file stays open for as long as it is referred to."""
    h5py = require("h5py", f"reading {location.path}")
    with reading(location, KeyError, RuntimeError, TypeError, ValueError):
        file = h5py.File(location.path, "r")
        found = file.get(location.member) if location.member else None
        if not isinstance(found, h5py.Dataset):
            found = file[location.choose(list_members(location))]
        if found.shape is None or not found.dtype.itemsize:
            raise InputError(f"{location} has no values")
        return found if found.shape else np.asarray(found[()])


def read_mat(location: Location) -> np.ndarray:
    """One variable, with the axes and the type that it has in MATLAB."""
    scipy_io = require("scipy.io", f"reading {location.path}")
    with reading(location, ValueError, TypeError, IndexError, KeyError, scipy_io.matlab.MatReadError):
        name = location.choose(list_members(location))
        if _is_hdf5_mat(location):
            return _read_hdf5_mat(location, name)
        kind = next(kind for other, _, kind in scipy_io.whosmat(str(location.path)) if other == name)
        if kind != "sparse":
            _refuse_matlab_class(location, name, kind)
        value = scipy_io.loadmat(str(location.path), variable_names=[name])[name]
        if not isinstance(value, np.ndarray):
            return densify(location, value)
        # MATLAB stores whole doubles in a narrower type, which would tell workers about secret values.
        return value if value.dtype.kind == "c" else value.astype(_MATLAB_TYPES[kind], copy=False)


def list_members(location: Location) -> list[str]:
    """The names of the arrays in a .npz, HDF5 or .mat file."""
    if location.format == "npz":
        with zipfile.ZipFile(location.path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if location.format == "mat" and not _is_hdf5_mat(location):
        return [name for name, _, _ in require("scipy.io").whosmat(str(location.path))]
    h5py = require("h5py", f"reading {location.path}")
    with h5py.File(location.path, "r") as file:
        if location.format == "mat":
            return [name for name in file if not name.startswith("#")]
        names: list[str] = []
        file.visit(names.append)
        return [f"/{name}" for name in names if isinstance(file[name], h5py.Dataset)]


def _write_npy(file: IO[bytes], value: np.ndarray, member: str) -> None:
    np.save(file, value, allow_pickle=False)


def _write_npz(file: IO[bytes], value: np.ndarray, member: str) -> None:
    with zipfile.ZipFile(file, "w") as archive, archive.open(f"{member}.npy", "w", force_zip64=True) as entry:
        np.save(entry, value, allow_pickle=False)


def _write_hdf5(file: IO[bytes], value: np.ndarray, member: str) -> None:
    with require("h5py").File(file, "w") as hdf5:
        hdf5.create_dataset(member, data=value)


def _write_mat(file: IO[bytes], value: np.ndarray, member: str) -> None:
    require("scipy.io").savemat(file, {member: value}, oned_as="column")


WRITERS: dict[str, Callable[[IO[bytes], np.ndarray, str], None]] = {
    "npy": _write_npy,
    "npz": _write_npz,
    "hdf5": _write_hdf5,
    "mat": _write_mat,
}


def _refuse_pickle(location: Location, file: IO[bytes]) -> None:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    if read_header(file)[2].hasobject:
        raise InputError(
            f"{location} holds Python objects as a pickle, which could run code and is never loaded. "
            "Save it with a numeric dtype, or big integers as CSV"
        )


def _is_hdf5_mat(location: Location) -> bool:
    return require("scipy.io").matlab.matfile_version(str(location.path))[0] == 2


def _refuse_matlab_class(location: Location, name: str, kind: str) -> None:
    if kind not in _MATLAB_TYPES:
        raise InputError(f"{name} in {location.path} is a MATLAB {kind}. Save the numbers as a plain matrix")


def _read_hdf5_mat(location: Location, name: str) -> np.ndarray:
    """Version 7.3 is HDF5 with the axes reversed, complex numbers as pairs, and sparse matrices as groups."""

    def numbers(dataset: Any) -> np.ndarray:
        value = dataset[()]
        return value["real"] + 1j * value["imag"] if value.dtype.names else value

    with require("h5py").File(location.path, "r") as file:
        variable = file[name]
        kind = np.bytes_(variable.attrs["MATLAB_class"]).decode()
        _refuse_matlab_class(location, name, kind)
        if variable.attrs.get("MATLAB_empty"):
            raise InputError(f"{name} in {location.path} has no values")
        if "MATLAB_sparse" not in variable.attrs:
            return numbers(variable).T.astype(bool) if kind == "logical" else numbers(variable).T
        starts = variable["jc"][()]
        shape = (int(variable.attrs["MATLAB_sparse"]), len(starts) - 1)
        entries = (numbers(variable["data"]), variable["ir"][()], starts) if "data" in variable else shape
        return densify(location, require("scipy.sparse").csc_array(entries, shape=shape))
