"""Writes the calls that repeat what an audit measured, in the form that it was asked in."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from whycheck._errors import InputError
from whycheck._settings import MODEL_DETAILS
from whycheck.explainers.base import AttributionMethod
from whycheck.explaining.coded_model import ModelAndRows
from whycheck.explaining.user_rows import require_fit_background
from whycheck.studies.audit.settings import AuditSettings
from whycheck.studies.model_loading import names_family


@dataclass(frozen=True, eq=False)
class Calls:
    given: ModelAndRows
    settings: AuditSettings

    def run_explainer(self, explainer: AttributionMethod, toward: str | None = None) -> str:
        """Write the call that runs it as it was audited, toward that class or each row's own."""
        chosen = self.settings.pick("players", "seed").items()
        options = {name: value for name, value in chosen if value != getattr(AuditSettings, name)}
        return self._write("explain", options, explainer, toward or self._own_class)

    def run_shapley(self, output: str) -> str:
        options = {"output": "logit"} if output == "logit" else {}
        return self._write("explain", options, toward=self._own_class)

    def run_reasons(self) -> str:
        return self._write("reasons", {})

    @property
    def _own_class(self) -> str | None:
        """What asks `explain` for each row's own class, where that is not its default."""
        outputs = self.given.user.outputs
        return "predicted" if outputs.has_classes and len(outputs.classes) == 2 else None

    def _write(
        self,
        command: str,
        options: dict[str, Any],
        method: AttributionMethod | None = None,
        toward: str | None = None,
    ) -> str:
        settings = self.settings
        about_model = settings.pick(*MODEL_DETAILS).items()
        details = {name: value for name, value in about_model if value not in (None, {})} | options
        is_object = method is not None and not method.traits.nameable
        has_files = isinstance(settings.data, Path) and isinstance(settings.model, str | Path)
        if is_object or not has_files:
            arguments = ["model, rows, background=features"]
            if method is not None:
                arguments += [f"method={method.name}" if is_object else f'method="{method.label}"']
            arguments += [f"{name}={value!r}" for name, value in details.items()]
            arguments += [] if toward is None else [f"target={toward!r}"]
            return f"wc.{command}({', '.join(arguments)})"
        words = ["whycheck", command, *self._files]
        words += [] if method is None else ["--method", method.label]
        words += [] if toward is None else [f"--toward={toward}"]
        for name, columns in details.pop("groups", {}).items():
            words.append(f"--group={name}={','.join(columns)}")
        for name, value in details.items():
            words.append(f"--{name}={','.join(value) if isinstance(value, list) else value}")
        return shlex.join([*words, *settings.read.flags()])

    @cached_property
    def _files(self) -> list[str]:
        """The words of a command that name the table, the model and the background."""
        table, model, seed = str(self.settings.data), str(self.settings.model), self.settings.seed
        if names_family(self.settings.model):
            # The command fits it again, and would do so under seed 0.
            fitted = self.given.user.source.get_params().items()
            is_seeded = any(key.endswith("__random_state") and v == seed for key, v in fitted)
            if seed and is_seeded and "random_state" not in model:
                name, _, others = model.partition("(")
                model = f"{name}(random_state={seed}{', ' + others if others else ')'}"
            return [table, "--model", model]
        try:
            require_fit_background(self.given, remedy="")
        except InputError:
            return [table, "--model", model, "--background", table]
        return [table, "--model", model]
