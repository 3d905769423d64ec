"""A case whose model can only be asked, so that estimators race on equal terms."""

from dataclasses import dataclass, replace
from typing import Any

from whycheck._arrays import Codes, Floats, Indices
from whycheck.games.case import Case
from whycheck.games.queries import Queries
from whycheck.models.model import Model, Output
from whycheck.models.network import Network


@dataclass(frozen=True, eq=False, kw_only=True)
class _Sealed(Model):
    """Gives another model's outputs and gradients, but not its trees or terms."""

    inner: Model

    @property
    def sizes(self) -> Indices:
        return super().sizes if self.by_column else self.inner.sizes

    def predict(self, rows: Codes, output: Output = "probability") -> Floats:
        return super().predict(rows, output) if self.by_column else self.inner.predict(rows, output)

    def at_inputs(self, inputs: Floats, output: Output = "probability") -> Floats:
        return self.inner.at_inputs(inputs, output)

    @property
    def deciding(self) -> Model:
        return self if self.by_column else self.inner.deciding

    @property
    def network(self) -> Network | None:
        return self.inner.network

    def gradient(self, inputs: Floats, targets: Indices) -> Floats:
        return self.inner.gradient(inputs, targets)

    def torch_logits(self, tensor: Any) -> Any:
        return self.inner.torch_logits(tensor)


def as_black_box(case: Case) -> Case:
    """Return the case with nothing known about its model: even the background's outputs count."""
    model = case.model
    queries = Queries(_Sealed(inner=model, outputs=model.outputs, encoding=model.encoding))
    sampler = replace(case.sampler, predict=case.sampler.predict and queries.at)
    unknown: dict[str, Any] = {"_cuts": {}, "_facts": {}, "_summaries": {}, "_shared": {}}
    return replace(case, queries=queries, own_sampler=sampler, **unknown)
