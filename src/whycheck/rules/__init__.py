"""Rules: their syntax, their value and relevance on rows, and the suites."""
