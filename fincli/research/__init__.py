"""Experiments that join the other parts: runs, audits and the store."""
