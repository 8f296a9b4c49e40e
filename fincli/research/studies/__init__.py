"""Reproductions of published benchmarks."""
