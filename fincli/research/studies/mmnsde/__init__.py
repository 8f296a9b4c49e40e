"""The benchmark of the MM-NSDE paper."""
