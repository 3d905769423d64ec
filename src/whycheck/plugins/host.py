"""Leaves the calling program's global state as it was, whichever threads call whycheck.

Some things are still shared while a call runs. A warning filter that another thread adds meanwhile
is lost. Code that may draw from the global generators runs with them seeded, one thread at a time,
and what other threads draw at that moment can change its results.
"""

import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

_seeding = threading.RLock()
_added_folders: list[str] = []


class _Shared(ContextDecorator):
    """A context that the first thread enters and the last one leaves.

    Were each to save and restore for itself, one would save what another had changed.
    """

    def __init__(self, make: Callable[[], AbstractContextManager[object]]) -> None:
        self._make, self._entered = make, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._entered.enter_context(self._make())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._entered.close()


@contextmanager
def _saved() -> Iterator[None]:
    try:
        # scikit-learn and pandas swap the warning filters too, in ways that threads can mix up.
        with warnings.catch_warnings():
            yield
    finally:
        while _added_folders:
            with suppress(ValueError):
                sys.path.remove(_added_folders.pop())


def look_in_current_folder() -> None:
    """Lets imports find the user's modules there, as a console script does not, during a call."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
        _added_folders.append(folder)


preserve_global_state = _Shared(_saved)
"""Wraps a public function, which then leaves the warning filters and import path as they were."""


@lru_cache(maxsize=2)
def _find_pools(modules: int, api: str) -> ThreadpoolController:
    """Search the loaded libraries. That is slow, and an import is what brings new ones."""
    return ThreadpoolController().select(user_api=api)


_blas_limits = _Shared(lambda: _find_pools(len(sys.modules), "blas").limit(limits=1))


@contextmanager
def one_thread() -> Iterator[None]:
    """Holds BLAS, whose limit is the process's, and OpenMP, whose limit is the thread's, to one."""
    with _blas_limits, _find_pools(len(sys.modules), "openmp").limit(limits=1):
        yield


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seeds the global generators for other people's code, one thread at a time."""
    with _seeding:
        # The legacy generator is the one that they use.
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        # torch.manual_seed would also seed GPUs that are not in use yet, which cannot be undone.
        torch = sys.modules.get("torch")
        generators = [torch.default_generator, *torch.cuda.default_generators] if torch else []
        torch_states = [each.get_state() for each in generators]
        for generator in generators:
            generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
            for generator, state in zip(generators, torch_states, strict=True):
                generator.set_state(state)
