from pathlib import Path
from typing import Annotated

from typer import Option

from whycheck.cli import options
from whycheck.cli.running import run_study


def bench(
    suite: options.Suite = None,
    rule: options.Rules = None,
    features: options.Features = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="A file of features, `y` and `explanation`.")
    ] = None,
    group: options.Group = None,
    explainers: Annotated[
        list[str] | None,
        Option(
            metavar="NAME,...",
            help="Such as 'lime(samples=500),saliency,my_module:explain'.  [default: all]",
        ),
    ] = None,
    repeats: Annotated[
        int | None, Option(metavar="N", help="Repeats of the cross-validation.  [default: 2]")
    ] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Folds a repeat.  [default: 5]")] = None,
    truth: options.TruthOption = None,
    ranking: options.RankingOption = None,
    max_rows: Annotated[
        int | None, Option(metavar="N", help="The most rows to explain a repeat.  [default: 5000]")
    ] = None,
    out: options.Out = None,
    seed: options.Seed = None,
    jobs: options.Jobs = None,
    config: options.Config = None,
    quiet: options.Quiet = False,
) -> None:
    """Score explainers against known truth.

    With no options, runs every explainer on the `basic` suite.
    """
    from whycheck.studies.bench.plan import plan_bench
    from whycheck.studies.bench.settings import BenchSettings

    flags = {
        "suite": options.joined(suite),
        "rule": rule,
        "features": features,
        "data": data,
        "groups": options.parse_groups(group) or None,
        "explainers": explainers,
        "repeats": repeats,
        "folds": folds,
        "truth": truth and truth.value,
        "ranking": ranking and ranking.value,
        "max_rows": max_rows,
        "out": out,
        "seed": seed,
        "jobs": jobs,
    }
    settings = BenchSettings.of(options.over_config(flags, config))
    run_study(plan_bench(settings), settings.out, settings.jobs, quiet=quiet)
