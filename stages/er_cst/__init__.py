"""ER-CST: infer three operations from witnesses, delete the source, and compose them.

`system` imports torch, so only a running job may import it.
"""
