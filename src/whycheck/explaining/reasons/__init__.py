"""Proven answers about a user's model: `reasons` for its rows, and what it `depends` on."""
