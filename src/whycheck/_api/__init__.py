"""The library's entry points, one module for each job."""
