"""How an explainer's long loop is run: on how many threads, and who hears of its progress."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from threading import Event
from typing import TypeVar

import joblib

Step = TypeVar("Step")
Done = TypeVar("Done")


@cache
def core_count() -> int:
    """Count the cores that this process may use."""
    return int(joblib.cpu_count())


@dataclass(frozen=True)
class ParallelConfig:
    jobs: int = 1
    """Threads. Only whycheck's own code runs on them, since a user's model may not be safe to."""
    progress: Callable[[int, int], None] | None = None
    """Called on the caller's thread with the steps done and their total, from 0 for each loop."""

    def tracked(self, steps: Iterable[Step], total: int) -> Iterator[Step]:
        """The steps, each reported once the caller has dealt with it."""
        report = self.progress or (lambda done, total: None)
        report(0, total)
        for done, step in enumerate(steps, 1):
            yield step
            report(done, total)

    def map(
        self, work: Callable[[Step], Done], steps: Sequence[Step], ended: Event | None = None
    ) -> Iterator[Done]:
        """`map` on threads. Results keep their order, so no sum of them depends on `jobs`.

        `ended` is set once no result is awaited, as after Ctrl-C, so that long steps can give up.
        """
        if self.jobs == 1 or len(steps) == 1:
            yield from self.tracked(map(work, steps), len(steps))
            return
        pool = ThreadPoolExecutor(self.jobs)

        def results() -> Iterator[Done]:
            # Only a few run ahead of the caller, so that their results do not pile up.
            started: deque[Future[Done]] = deque()
            for step in steps:
                started.append(pool.submit(work, step))
                if len(started) > 2 * self.jobs:
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()

        try:
            yield from self.tracked(results(), len(steps))
        finally:
            if ended:
                ended.set()
            pool.shutdown(cancel_futures=True)
