"""Finds the estimator inside Pipelines, searches and other wrappers."""

import contextvars
import os
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from whycheck.parsing.known import look_up, why_unknown
from whycheck.parsing.libraries import Function

_forked: set[int] = set()
"""The thread that this process was left with, if it is a fork."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forked.add(threading.get_ident()))


@dataclass(frozen=True, eq=False)
class Unwrapped:
    """A model as the steps that a row goes through."""

    transformers: tuple[Any, ...]
    estimator: Any = None
    """What takes their output. An unknown wrapper is not opened, and so ends up here."""
    method: str = ""
    """The name of the method, such as `predict_proba`, that was given in place of its model."""
    threshold: Any = None
    """The outermost threshold classifier. It decides the class, whatever the inner ones do."""

    def transform(self, rows: Any) -> Any:
        """Return the rows as the estimator takes them."""
        for transformer in self.transformers:
            rows = quietly(transformer.transform, rows)
        return rows

    def before(self, function: Function | None) -> Function | None:
        """Turn a function of the estimator's inputs, if there is one, into one of the rows."""
        return (lambda rows: function(self.transform(rows))) if function else None

    def with_threshold(self, estimator: Any) -> Any:
        """Return the estimator inside a copy of the threshold classifier, if there is one."""
        if self.threshold is None:
            return estimator
        wrapper = copy(self.threshold)
        wrapper.estimator_ = estimator
        return wrapper

    @property
    def mixing(self) -> str:
        """Why a transformed column may depend on several columns. Empty if none can."""
        steps = (step for step, has_one_column in self._unknown_steps if not has_one_column)
        if (step := next(steps, None)) is None:
            return ""
        reason = why_unknown(step) or f"whycheck cannot look inside its `{type(step).__name__}`"
        return f"a step of its Pipeline may combine columns ({reason})"

    @property
    def keeps_rows_apart(self) -> bool:
        """Whether the transformers are known to take each row by itself, with no chance."""
        return not self._unknown_steps

    @property
    def _unknown_steps(self) -> list[tuple[Any, bool]]:
        return [found for step in self.transformers for found in _unknown_steps(step, False)]


def unwrap(model: Any) -> Unwrapped:
    """Take a model, or a method of one, out of all the wrappers that are known."""
    inner, method = owner_of(model), ""
    if inner is not model:
        method = getattr(model, "__name__", "")
        if getattr(inner, method, None) != model:
            return Unwrapped((), model)
    transformers: list[Any] = []
    threshold = None
    while opened := (known := look_up(inner)).opened(inner):
        if threshold is None and known.cut:
            threshold = inner
        transformers += opened[0]
        inner = opened[1]
    return Unwrapped(tuple(transformers), inner, method, threshold)


def owner_of(model: Any) -> Any:
    """Return the estimator whose method this is, such as its `predict`; or else the model."""
    # Through its type, since a frozen estimator or a proxy answers for any attribute.
    return model.__self__ if hasattr(type(model), "__self__") else model


def branches(step: Any) -> list[tuple[Any, Any]]:
    """List the transformers that a step holds, each with its choice of columns, or None for all."""
    list_branches = look_up(step).branches
    return list_branches(step) if list_branches else []


def _unknown_steps(step: Any, has_one_column: bool) -> Iterator[tuple[Any, bool]]:
    """Yield the steps not known to go cell by cell, each with whether it gets a single column."""
    known = look_up(step)
    if known.branches:
        for inner, columns in known.branches(step):
            is_single = not isinstance(columns, slice | None) and np.size(columns) <= 1
            yield from _unknown_steps(inner, has_one_column or is_single)
    elif not (isinstance(step, str) or known.is_columnwise(step)):
        yield step, has_one_column


def quietly(function: Function, rows: Any) -> Any:
    """Call the model's code, without the warnings that scikit-learn would give on every call."""
    if threading.get_ident() in _forked:
        # OpenMP would wait for ever for this thread's helpers, which stayed in the parent.
        with ThreadPoolExecutor(1) as fresh:
            return fresh.submit(contextvars.copy_context().run, quietly, function, rows).result()
    with warnings.catch_warnings():
        # Unseen levels get their own notice.
        warnings.filterwarnings("ignore", "X (has|does not have valid) feature names")
        warnings.filterwarnings("ignore", "Found unknown categories")
        # Proofs range over the numbers below a step's bound too.
        warnings.filterwarnings(
            "ignore", "(invalid value|divide by zero) encountered in (log|sqrt)"
        )
        return function(rows)
