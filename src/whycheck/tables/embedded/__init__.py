"""Tables that come with whycheck, and need no file."""
