def list_names() -> None:
    """List the suites, data, explainers, encodings, models and metrics."""
    from whycheck.report.catalogue import catalogue_blocks
    from whycheck.report.terminal import show

    show(catalogue_blocks())
