"""The `Explainer`, and the results that it gives."""
