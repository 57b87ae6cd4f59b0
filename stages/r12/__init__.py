"""What the three R12 protocols share: a frozen trunk, a board, fitted modules, a parameter ceiling.

`trunk`, `modules` and `warm` import torch, so only a running job may import them.
"""
