"""Threads for large products. Kernels release the interpreter's lock, so Python's threads serve."""

import threading
from collections.abc import Callable, Sequence

Pause = Callable[[], None]

_threads = 1


class _Abandoned(Exception):
    """Ends a task whose result is no longer wanted."""


def set_threads(count: int) -> None:
    """Let large products use `count` threads. The default is one."""
    global _threads
    _threads = max(1, count)


def thread_count() -> int:
    return _threads


def run_together(tasks: Sequence[Callable[[Pause], None]], pause: Pause) -> None:
    """Run each task on a thread of its own, the first on this one, which alone calls `pause`.

    Once `pause` or a task raises, the other tasks stop at their next pause. None outlives this call.
    """
    errors: list[BaseException] = []

    def check() -> None:
        if errors:
            raise _Abandoned

    def help_with(task: Callable[[Pause], None]) -> None:
        try:
            task(check)
        except BaseException as error:
            errors.append(error)

    helpers = []
    try:
        for task in tasks[1:]:
            helper = threading.Thread(target=help_with, args=(task,))
            helper.start()
            helpers.append(helper)
        tasks[0](pause)
        for helper in helpers:
            while helper.is_alive():
                pause()
                helper.join(0.003)
    except BaseException as error:
        errors.append(error)
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
