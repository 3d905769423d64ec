"""The models that get explained, and how they are trained."""
