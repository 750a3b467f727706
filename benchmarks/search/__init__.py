"""Benchmarks of the search classes against other searchers."""
