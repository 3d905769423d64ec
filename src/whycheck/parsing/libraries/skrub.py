"""skrub's `TableVectorizer` and the other steps of its `tabular_pipeline`.

A vectorizer is a Pipeline whose steps each apply a transformer to some columns, one at a time.
"""

from whycheck.parsing.libraries import Known

_APPLYING = "allow_reject cols exclude_cols keep_original n_jobs rename_columns transformer"
KNOWN = (
    Known(
        "pipeline",
        "skrub",
        "Cleaner TableVectorizer",
        """cardinality_threshold cast_to_float32 cast_to_str datetime datetime_format
        drop_if_constant drop_if_unique drop_null_fraction high_cardinality low_cardinality n_jobs
        null_strings numeric parse_numbers specific_transformers""",
        branches=lambda vectorizer: [(vectorizer._pipeline, None)],
    ),
    Known(
        "pipeline",
        "skrub",
        "ApplyToCols",
        _APPLYING,
        # Before skrub 0.8 it did the work itself, and so stays unknown.
        branches=lambda step: [(getattr(step, "_wrapped_transformer", step.transform), None)],
    ),
    Known(
        "by name",
        "skrub",
        "ApplyToEachCol",
        _APPLYING,
        branches=lambda step: [(inner, [name]) for name, inner in step.transformers_.items()],
        names_made=lambda step: [step.input_to_outputs_[name] for name in step.transformers_],
    ),
    Known(
        "by name",
        "skrub",
        "ApplyToSubFrame",
        _APPLYING,
        branches=lambda step: [(step.transformer_ or "drop", step.used_inputs_)],
        names_made=lambda step: [step.created_outputs_],
    ),
    # At most, these write a level as text, or take a text such as "N/A" for a gap.
    Known(
        "cleaning",
        "skrub",
        """CheckInputDataFrame CleanCategories CleanNullStrings Drop DropUninformative PassThrough
        ToCategorical ToStr""",
        """accept_int convert_category drop_if_constant drop_if_unique drop_null_fraction
        null_strings""",
        is_columnwise=lambda step: True,
    ),
    Known(
        "rounding",
        "skrub",
        "ToFloat",
        "decimal parentheses thousand",
        is_columnwise=lambda step: True,
    ),
    # `SquashingScaler` is not monotone: its rounding swaps large numbers, and it takes 1e30 to 0.
    Known(
        "columnwise",
        "skrub",
        "DatetimeEncoder DropCols DurationToFloat SelectCols SquashingScaler",
        """add_day_of_year add_total_seconds add_weekday cols max_absolute_value periodic_encoding
        quantile_range resolution""",
        is_columnwise=lambda step: True,
    ),
    Known(
        "columnwise",
        "skrub",
        "StringEncoder",
        "analyzer n_components ngram_range random_state stop_words vectorizer vocabulary",
        is_columnwise=lambda encoder: not callable(encoder.analyzer),
    ),
)
