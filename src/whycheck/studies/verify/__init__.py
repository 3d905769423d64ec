"""Checks stored attributions against the model that they are said to explain.

### Tables of verify

- `conclusion` has one row: `passed`, `cause`, `unit`, `toward`, and the `layout` in which the
  values were read.
- `checks` has each `check`, its `status`, `passed`, `value`, `limit` and `finding`. The status is
  `passed`, `failed`, `doubtful`, `not made` or `left out`. A check is not made on under 20
  different rows, on values that are rounded too coarsely, or if the true values are the same in all
  rows.
- `attributes` has for each `attribute` the standard deviations of its `stored` and `true` values
  and of their `difference`, their `correlation`, and whether it is `at_fault`.
- `worst_rows` has the ten whose sums miss most, or else whose values differ most: the `row`,
  `toward`, `output`, and the `sum` with the base value. A row that was compared has the `attribute`
  that differs most, with its `stored` and `true` value.

In `results.csv`, `truth` is `shapley` and the explainer is `stored`. It has each check's value and
`passed_<check>`, with `difference`, `top_differs`, the estimates' `own_error`, `rows`,
`rows_compared` and `background_rows`.

The one part, `tasks/values/checks.npz`, holds the outcomes. It also holds the label, output, and
stored and true attributions of up to `max_rows` explanations and the worst ones. Neither the folder
nor the report holds a row's attribute values.

### Causes

- `model`: the sums miss in a way that nothing below explains, as with an older model.
- `rows`: the sums or the values fit other rows, or none.
- `swapped`: columns fit other attributes than their own, in all rows or in some.
- `zeroed`, `altered`: some attributes or rows have lost their values, or had them changed.
- `truncated`: each row keeps only its top few values.
- `moved`: one attribute's loss is another's gain.
- `invented`: an attribute that the model ignores has credit, as from methods that follow
  correlations.
- `constant`: every row has the same values.
- `scale`, `base`, `classes`: the values would add up with another factor, base value or order of
  classes.
- `unit`, `toward`: they fit another unit or class than `output` and `toward` allow.
- `calibrator`: the model is a `CalibratedClassifierCV`, and the values are not its own. Give the
  model inside it, or `output="raw"` if that is a single model.
- `split`: shap sent a row across a split, to a quite different output.
- `incomplete`: some rows or attributes have no values.
- `background`: the values are shifted by a constant. Give the explainer's own background.
- `method`: they follow the model too little, for none of these reasons.

### Variants

A variant replaces the true values if the stored ones fit it far better. The verdict then names it.

- `path`: path-dependent values, from a booster's own contributions or shap's `TreeExplainer` with
  no background.
- `sample`: values against the 100 rows that shap keeps of a larger background. Give the
  background's rows in the same order.
- `rescaled`, `rescaled sample`: shap's `model_output="probability"`, which scales the values of the
  log-odds.

### Columns of stored values

Columns without names must be in the order in which the model takes them. A column such as `bias`,
`base_value` or `expected_value` holds the base value, and an unknown one is left out with a notice.
Classes may be in the names, as in `age_hi` and `age_lo`, if every attribute has a column for every
class. If the model takes one-hot columns and the values were summed over them, name each
attribute's columns in `groups`.
"""
