from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from whycheck.cli import options
from whycheck.cli.messages import progress_display, say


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
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The run folder, to start or resume.  [default: under runs/]"),
    ] = None,
    seed: options.Seed = None,
    jobs: Annotated[
        int | None, Option(metavar="N", help="Worker processes.  [default: one a core]")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Settings, which flags override.")
    ] = None,
    quiet: Annotated[bool, Option("--quiet", help="Show no progress.")] = False,
) -> None:
    """Score explainers against known truth.

    With no options, runs every explainer on the `basic` suite.
    """
    from whycheck._api import run_plan
    from whycheck.report.terminal import show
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
    given = options.read_config(config) if config else {}
    settings = BenchSettings.of(given | {k: v for k, v in flags.items() if v is not None})
    plan = plan_bench(settings)
    folder = settings.out or plan.manifest.default_folder(Path("runs"))
    try:
        with progress_display(quiet=quiet) as progress:
            result = run_plan(plan, folder, settings.jobs, progress)
    except KeyboardInterrupt:
        say(f"Interrupted. Finished work is kept in {folder}, and the same command resumes.")
        raise Exit(130) from None
    show([result])
    if not quiet:
        say(f"\nStored in {folder}: results.csv, summary.csv and failures.csv.")
    if (result.table["status"] == "failed").any():
        raise Exit(1)
