"""The result-digit motor: a wide MLP that writes one digit of each line of column arithmetic.

`system` imports torch, so only a running job may import it.
"""
