"""The studies. Importing this, or a study's settings, does not import the numeric stack."""

STUDIES = {
    "bench": "whycheck.studies.bench.settings:BenchSettings",
    "encodings": "whycheck.studies.encodings.settings:EncodingsSettings",
    "audit": "whycheck.studies.audit.settings:AuditSettings",
    "verify": "whycheck.studies.verify.settings:VerifySettings",
    "review": "whycheck.studies.review.settings:ReviewSettings",
}
"""Each study's settings."""


def study_module(study: str) -> str:
    """Name the module that has the study's `STUDY`, which stands beside its settings."""
    return f"{STUDIES[study].rpartition('.')[0]}.study"
