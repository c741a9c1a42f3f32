"""Kernels as machine code: compiled by Numba once, and afterwards loaded without it.

Importing Numba and loading a function from its own cache takes ten times as long, and 90 MB more.
"""

import ctypes
import hashlib
import os
import sysconfig
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from hpc_lcc.kernels.cache import cached
from hpc_lcc.kernels.cpu import target

Kernel = Callable[..., int]
"""Takes arrays and integers, trusts their shapes and types, and runs without the interpreter's lock."""

ENTRY = "entry"
"""The symbol of a kernel in its object code."""

_ARGUMENT_TYPES: dict[str, Any] = {"o": ctypes.py_object, "i": ctypes.c_int64}
_loading = threading.Lock()


@cache
def kernel(name: str, *variant: str | int) -> Kernel:
    """The kernel that the function `name`, as "module.function" in `source`, makes for `variant`."""

    def build() -> bytes:
        from hpc_lcc.kernels.source.compiler import compile_kernel

        arguments, code = compile_kernel(name, variant)
        return arguments.encode() + b"\n" + code

    with _loading:
        content = cached("-".join([name, *map(str, variant), fingerprint()]), build)
        arguments, _, code = content.partition(b"\n")
        return _link(arguments.decode(), code)


@cache
def fingerprint() -> str:
    """A digest of all that machine code depends on: the sources, the CPU, LLVM and Python's object layout."""
    import llvmlite

    settings = target(), os.environ.get("NUMBA_OPT"), llvmlite.__version__, sysconfig.get_config_var("SOABI")
    digest = hashlib.sha256(repr(settings).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]


def target_machine() -> Any:
    """A new LLVM code generator for the CPU."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name, features = target()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        name, features, opt=2, jit=True
    )


def _link(arguments: str, code: bytes) -> Kernel:
    from llvmlite import binding

    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *(_ARGUMENT_TYPES[letter] for letter in arguments))
    function = prototype(engine.get_function_address(ENTRY))
    engine.detach()  # It owns the code, which must outlive every thread.
    return function
