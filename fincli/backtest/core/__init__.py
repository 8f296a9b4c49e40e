"""The trading rules, compiled by Numba. Every file here is part of the compile cache's key."""
