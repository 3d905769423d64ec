"""Users' own fitted models, which take their own frames."""
