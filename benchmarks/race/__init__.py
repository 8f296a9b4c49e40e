"""The workloads of speed.py, and each library's way of running them.

A `with_*` module has a function for each kind of workload. It takes the data and the slippage,
puts the data in the library's own form, and returns the call to time. That call gives `Figures`.
"""
