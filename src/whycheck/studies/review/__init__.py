"""Reviews a model for sign-off: its requirements, its drivers, and what has changed."""
