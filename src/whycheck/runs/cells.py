"""A cell is the making of one part. Whatever goes wrong in it fails that part alone."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module

from whycheck._errors import NotSupported
from whycheck.explainers.case import Explainer, Method
from whycheck.explainers.peers.adapter import Adapter
from whycheck.plugins.calls import describe_failure
from whycheck.runs.tasks import Part, Row, unmeasured

SUPERVISOR: ContextVar[Callable[[str, object], None]] = ContextVar(
    "supervisor", default=lambda kind, content: None
)
"""In a worker process, sends a message to whoever watches it."""


def begin_cell(name: str, rows: list[Row]) -> None:
    """Should the process die before the part is ready, these rows stand for it, as failed."""
    SUPERVISOR.get()("cell", Part(name, rows))


def guarded(name: str, blank: Row, metrics: Iterable[str], make: Callable[[], Part]) -> Part:
    """The part; or, where users' code declines or raises, one that says so for these metrics."""
    metrics = list(metrics)
    begin_cell(name, unmeasured(blank, metrics, "failed", ""))
    try:
        return make()
    except NotSupported as reason:
        return Part(name, unmeasured(blank, metrics, "skipped", str(reason)))
    except (Exception, SystemExit) as error:
        return Part(name, unmeasured(blank, metrics, "failed", describe_failure(error)))


@contextmanager
def timed(explainer: Explainer) -> Iterator[None]:
    """Within a cell, hold one call of a third party's explainer to the run's time-out."""
    if isinstance(explainer, Method):
        yield
        return
    if isinstance(explainer, Adapter):
        # Off the clock: a slow import would otherwise time out in every new process.
        import_module(explainer.package)
    SUPERVISOR.get()("clock", True)
    try:
        yield
    finally:
        SUPERVISOR.get()("clock", False)
