from typing import Annotated, Any

from typer import Option

from whycheck.cli import options
from whycheck.cli.reading import with_reading_options
from whycheck.cli.running import run_study, start_workers_early


@with_reading_options
def bench(
    read: dict[str, Any],
    suite: options.Suite = None,
    rule: options.Rules = None,
    features: options.Features = None,
    data: options.Data = None,
    group: options.Group = None,
    explainers: options.Explainers = None,
    metrics: options.Metrics = None,
    encodings: Annotated[
        list[str] | None,
        Option(
            metavar="NAME,...", help="Such as ordinal,onehot,dummy.  [default: onehot or signed]"
        ),
    ] = None,
    models: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help="Such as 'mlp,forest(max_depth=8)'.  [default: mlp]"),
    ] = None,
    players: Annotated[
        list[str] | None,
        Option(
            metavar="attribute|column",
            help="What explainers perturb, or both with a comma.  [default: attribute]",
        ),
    ] = None,
    repeats: Annotated[
        int | None,
        Option(metavar="N", help="Repeats of the cross-validation.  [default: 2; `paper`: 10]"),
    ] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Folds a repeat.  [default: 5]")] = None,
    truth: options.TruthOption = None,
    ranking: options.RankingOption = None,
    max_rows: Annotated[
        int | None, Option(metavar="N", help="Rows to explain a repeat.  [default: 5000 or 500]")
    ] = None,
    out: options.Out = None,
    seed: options.Seed = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    timeout: options.Timeout = None,
    config: options.Config = None,
    quiet: options.Quiet = False,
) -> None:
    """Score explainers against known truth.

    With no options, runs every explainer on the `basic` suite. With --data and no --rule, it
    takes the truth from a column `explanation`, or else plants rules in the table.
    """
    start_workers_early("bench", jobs, scheduler)
    from whycheck.studies.bench.plan import plan_bench
    from whycheck.studies.bench.settings import BenchSettings

    flags = {
        "suite": options.joined(suite),
        "rule": rule,
        "features": features,
        "data": data,
        "groups": options.parse_groups(group) or None,
        "explainers": explainers,
        "encodings": encodings,
        "metrics": metrics,
        "models": models,
        "players": options.joined(players),
        "read": read,
        "repeats": repeats,
        "folds": folds,
        "truth": truth and truth.value,
        "ranking": ranking and ranking.value,
        "max_rows": max_rows,
        "out": out,
        "seed": seed,
        "jobs": jobs,
        "scheduler": scheduler,
        "timeout": timeout,
    }
    settings = BenchSettings.of(options.over_config(flags, config))
    run_study(plan_bench(settings), settings.out, settings.resources(), quiet=quiet)
