from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from whycheck.cli import options
from whycheck.cli.reading import with_reading_options
from whycheck.cli.running import run_study, start_workers_early


@with_reading_options
def audit(
    read: dict[str, Any],
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="The model's rows.  [default: breast-cancer]")
    ] = None,
    model: Annotated[str | None, options.MODEL] = None,
    explainers: options.Explainers = None,
    metrics: options.Metrics = None,
    group: options.Group = None,
    threshold: options.Threshold = None,
    players: options.OnePlayers = None,
    max_rows: Annotated[
        int | None, Option(metavar="N", help="The most rows to explain.  [default: 200]")
    ] = None,
    planted: Annotated[
        bool | None,
        Option("--planted/--no-planted", help="Whether to fit clones under known rules."),
    ] = None,
    out: options.Out = None,
    seed: options.Seed = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    timeout: options.Timeout = None,
    config: options.Config = None,
    quiet: options.Quiet = False,
) -> None:
    """Find out which explainer is right about a model.

    With no options, audits a one-hot SVM on the embedded breast cancer table.
    """
    start_workers_early("audit", jobs, scheduler)
    from whycheck.studies.audit.plan import plan_audit
    from whycheck.studies.audit.settings import AuditSettings

    flags = {
        "data": file,
        "read": read,
        "model": model,
        "explainers": explainers,
        "metrics": metrics,
        "groups": options.parse_groups(group) or None,
        "threshold": threshold,
        "players": players,
        "max_rows": max_rows,
        "planted": planted,
        "out": out,
        "seed": seed,
        "jobs": jobs,
        "scheduler": scheduler,
        "timeout": timeout,
    }
    settings = AuditSettings.of(options.over_config(flags, config))
    run_study(plan_audit(settings), settings.out, settings.resources(), quiet=quiet)
