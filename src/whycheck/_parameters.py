"""The texts of parameters that several public functions share. `Settings.documents` fills them in.

A name in braces stands for that setting's default.
"""

PARAMETERS = {
    "model": """A fitted estimator, Pipeline or Booster, a torch module, or a function from a
        DataFrame to class probabilities or to one score a row.""",
    "rows": """The rows, as a pandas, polars or Arrow table, a list of dicts, or an array with the
        background's columns; or one row, as a dict, a Series or a flat array.""",
    "background": """The rows to compare with, usually the training rows, of any number. By default
        `rows` are their own background, and must then be 100 or more, and not all of one class.""",
    "output": """What to explain: by default the `probability`, or a regressor's prediction. `logit`
        is the log-odds of the class; with several classes, a model whose structure is read gives
        the score that goes into its softmax. `raw` is the model's own sum before any link or
        calibration, such as a booster's margin, without any `base_margin`. A unit that the model
        or the method lacks is an error.""",
    "target": """The class to explain. With two classes it is by default the second, for all rows.
        `"predicted"` takes each row's own, which is the default with more classes. If a class has
        that very name, it means that class.""",
    "weights": """How much each row of the background counts: an array, a Series that is aligned by
        index, or the name of a column of the background, which the model then does not get. A row
        of weight 0 is left out, and none may be negative. By default all count alike.""",
    "groups": """Columns that form one attribute, such as a one-hot block, as
        `{{"job": ["job_clerk", "job_cook"]}}`. By default each column is an attribute.""",
    "numeric": """The columns that hold quantities. All others are categorical. By default, those
        with over 10 distinct numbers.""",
    "threshold": """The score or probability above which the second class is predicted. It turns a
        regressor's number into a decision. By default the model's `predict` decides, and a
        function's one score is cut at 0.5.""",
    "method": """An explainer's name, such as `"lime(samples=500)"`, or your own function. The
        default, `shapley`, gives Shapley values against the whole background. They are exact where
        that is affordable, and otherwise estimates with standard errors.""",
    "interactions": """Whether to give the Shapley interaction index of each pair of attributes too;
        by default, not. It needs the default method, `exact_shapley`, or a function that returns
        pairs. Estimates take up to 64 attributes.""",
    "players": """What explainers switch on and off: each `attribute`, the default, or each encoded
        `column`, as most other tools do. An attribute then gets the sum of its columns' values.""",
    "fixed": "Attributes that no change may touch. By default, none.",
    "only": """For an attribute, where it may go: `"up"`, `"down"`, a range such as `"12..36"` or
        `"..36"`, or a list of levels; or a direction with one of those, as `"up, ..65"`. A range
        includes its ends, and replaces the default, which is the background's range. A direction
        rules out a move to or from a missing value. Write numbers without commas.""",
    "by": """For a number, the least and the most that a change may add, as `(0, 5)`,
        `("-10%", "10%")` or `"±10%"`, with None for an open end. An ordered category counts levels,
        and dates are not taken. Moves still stay within the background's range, or `only`.""",
    "require": """A rule that every changed row must meet, as `"not (term > 36 and age > 70)"`, or a
        list of rules. By default, none.""",
    "plausible": """Whether changes keep to the links that the background shows, as by default. They
        then make no pair of levels that it all but lacks, and attributes that determine each other
        move together.""",
    "room": """Whether a number moves to where the new class holds for a quarter of the move
        further, if it can, as by default. Otherwise it moves no further than it must.""",
    "toward": """The class that a change must lead to; by default, any other. A row that has it gets
        no change, and no reason codes.""",
    "alternatives": "Changes to find beside a smallest, up to 100; {alternatives} by default.",
    "find": """Which of `sufficient`, `changes` and `flip_size` to work out; by default, all. Flip
        sizes cost the most.""",
    "budget": """The nodes that each search may spend before its answer is left undecided; {budget}
        by default.""",
    "codes": """For each code, its attributes, or `{{"attributes": [...], "text": "..."}}`. No
        attribute may be in two. One that is in no code, as by default, is a code by itself.""",
    "top": "The most reasons for a row; {top} by default.",
    "near": """The share of the background to compare with, half on each side of the cut-off. It
        needs two classes, and must keep 20 rows. By default, all rows.""",
    "can_change": """Whether to search if each reason alone can change the decision, as by default.
        That costs far more than the values do.""",
    "on": "The attribute to test. To test several columns at once, make them one with `groups`.",
    "progress": """Whether a slow call shows a bar in a terminal or a notebook, as by default. Or a
        function, which gets the steps done and their total, from 0 again for each stage.""",
    "seed": "{seed} by default. It seeds every random choice, so that results repeat.",
    "jobs": """Threads for whycheck's own work; by default, one for each core. A black box is called
        from one thread only.""",
    "read": "Options for reading the tables, as a dict of the keywords of `read_table`.",
    "out": """A folder to store the run and its report in, or to resume it from. By default,
        nothing is stored.""",
    "scheduler": """A Dask scheduler's address, or a `distributed.Client`, to run on in place of
        this machine. A client is left open.""",
    "timeout": """Seconds that one call of your own or a library's explainer may take, with its
        imports and the model's answers. Past that, its cell fails. By default, no limit.""",
}
