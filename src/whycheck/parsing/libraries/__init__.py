"""What whycheck knows of each library, in a file of its own."""
