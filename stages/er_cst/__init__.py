"""ER-CST: infer three operations from witnesses, delete the source, and compose them.

`features`, `compiler`, `machine`, `system` and `warm` import torch, so only a running job may
import them.
"""
