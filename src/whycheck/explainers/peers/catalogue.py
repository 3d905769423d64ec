"""The adapters by name."""

from functools import partial
from typing import Any

from whycheck._errors import InputError, require_package
from whycheck.explainers.peers import by_captum, by_lime, by_shap
from whycheck.explainers.peers.adapter import Adapter

DESCRIPTIONS = {
    "shap.kernel": by_shap.kernel.__doc__,
    "shap.tree": by_shap.tree.__doc__,
    "lime.tabular": by_lime.tabular.__doc__,
    "captum.<Class>": by_captum.attribute.__doc__,
}
PEERS: dict[str, partial[Adapter]] = {
    "shap.kernel": partial(Adapter, method=by_shap.kernel, additive=True),
    "shap.tree": partial(Adapter, method=by_shap.tree, additive=True, perturbs=False),
    "lime.tabular": partial(Adapter, method=by_lime.tabular),
    **{
        f"captum.{name}": partial(
            Adapter,
            method=partial(by_captum.attribute, name),
            output="logit",
            perturbs=name in by_captum.PERTURBING,
            from_zero=name in by_captum.FROM_ZERO,
        )
        for name in by_captum.CLASSES
    },
}


def make_adapter(name: str, settings: dict[str, Any]) -> Adapter:
    if not isinstance(settings.get("defaults", False), bool):
        raise InputError(f"`defaults` of `{name}` must be True or False.")
    adapter = PEERS[name](name=name, settings=settings)
    require_package(adapter.package, f"`{name}`")
    return adapter
