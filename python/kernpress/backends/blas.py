"""Keeps the BLAS's threads asleep while SciPy steers the core.

Once woken, even by L-BFGS's tiny products, they spin and take a third of the core's speed.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

# The limit is process-wide, so only the last of several Python threads may lift it.
_lock = threading.Lock()
_users = 0
_limit = ExitStack()
_controller = functools.cache(ThreadpoolController)


@contextmanager
def serial_blas() -> Iterator[None]:
    global _users
    with _lock:
        if _users == 0:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limit.close()
