"""Models in whycheck's own forms: trees, additive terms and networks, over rows of codes."""
