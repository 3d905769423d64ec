"""Each study plans its tasks, and reads a verdict from their results."""
