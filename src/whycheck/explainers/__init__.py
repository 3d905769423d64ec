"""One module for each explanation method.

A list of values, as in `kernel_shap(samples=[32,128])`, makes one explainer for each. With several
lists, curves run along the first list of numbers. Below, M is the number of attributes. Several
explainers share these settings:

- `output` is what is explained: the class's `probability`, its `logit`, or the `raw` score.
- `background` is the number of background rows or centres. By default the whole background is used
  if exact values are affordable for a typical row, and otherwise a sample.
- `summary` says whether a large background is sampled (`rows`) or clustered (`kmeans`). The default
  is `rows`. In `bench` it is 20 centres on the paper's data and on gold files, as in Tritscher et
  al.
- `baseline` is what replaces an absent attribute: `zero` or the `background`.

The defaults shown are those of `bench`. In `explain`, `audit` and a `bench` that measures the
Shapley error, `shapley_sampling` and `occlusion` default to the background and the probability, and
`summary` to `rows`. In the first two, `minimal_flips` defaults to `max_states=1048576` and
`budget=20000`.

`bench` runs `one_step` and `constant` only if you name them, and no study runs `exact_interactions`
unless you do. `minimal_flips` and the controls are never ranked.
"""
