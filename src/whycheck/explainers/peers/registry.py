"""The adapters by name."""

from dataclasses import replace
from functools import partial
from typing import Any

from whycheck._errors import InputError, require_package, shortened, suggestion
from whycheck.explainers.base import Traits
from whycheck.explainers.peers import by_captum, by_lime, by_shap
from whycheck.explainers.peers.adapter import Adapter, LibraryCall
from whycheck.models.model import Output

DESCRIPTIONS = {
    "shap.kernel": by_shap.kernel.__doc__,
    "shap.tree": by_shap.tree.__doc__,
    "lime.tabular": by_lime.tabular.__doc__,
    "captum.<Class>": by_captum.attribute.__doc__,
}


def _traits(package: str, output: Output = "probability", **others: Any) -> Traits:
    return Traits(package=package, output=output, **others)


PEERS: dict[str, tuple[LibraryCall, Traits]] = {
    "shap.kernel": (by_shap.kernel, _traits("shap", additive=True)),
    "shap.tree": (by_shap.tree, _traits("shap", additive=True, perturbs=False)),
    "lime.tabular": (by_lime.tabular, _traits("lime")),
    **{
        f"captum.{name}": (
            partial(by_captum.attribute, name),
            _traits(
                "captum",
                "logit",
                perturbs=name in by_captum.PERTURBING,
                from_zero=name in by_captum.FROM_ZERO,
            ),
        )
        for name in by_captum.CLASSES
    },
}
_SETTINGS = {
    "shap.kernel": by_shap.KERNEL_SETTINGS,
    "shap.tree": by_shap.TREE_SETTINGS,
    "lime.tabular": by_lime.SETTINGS,
}


def make_adapter(name: str, settings: dict[str, Any]) -> Adapter:
    """Refuses any setting that would have no effect, since the libraries pass over some."""
    call, traits = PEERS[name]
    require_package(traits.package, f"`{name}`")
    if passed_on := [each for each in settings if each != "defaults"]:
        known = _SETTINGS.get(name) or by_captum.settings_of(name.removeprefix("captum."), settings)
        if unknown := [each for each in passed_on if each not in known]:
            hint = suggestion(unknown[0], ["defaults", *known])
            raise InputError(f"`{name}` takes no setting `{unknown[0]}` here. {hint}")
    if not isinstance(settings.get("defaults", False), bool):
        raise InputError(f"`defaults` of `{name}` must be True or False.")
    if not isinstance(baseline := settings.get("baselines") or 0, int | float):
        raise InputError(f"`baselines` of `{name}` must be one number, for every column.")
    for setting, value in settings.items():
        # captum takes a tuple with an item for each input, and whycheck's models have one.
        is_for_one_input = traits.package == "captum" and isinstance(value, tuple)
        if isinstance(value, tuple | set | dict) and not (is_for_one_input and len(value) == 1):
            raise InputError(
                f"`{setting}` of `{name}` cannot be {shortened(repr(value))}. "
                "To sweep a setting, list its values in square brackets."
            )
    return Adapter(name, call, settings, replace(traits, from_zero=False) if baseline else traits)
