"""Which kernels this process runs."""


def kernel_path() -> str:
    """The name of the instruction set that the kernels use."""
    return "avx512"
