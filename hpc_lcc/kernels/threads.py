"""How many threads the kernels may use."""

_threads = 1


def set_threads(count: int) -> None:
    """Let large products use `count` threads."""
    global _threads
    _threads = max(1, count)
