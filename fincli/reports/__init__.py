"""Metrics, statistics and tearsheets: pure functions of results."""
