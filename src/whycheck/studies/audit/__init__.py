"""The audit: which explainer is right about a user's own model."""
