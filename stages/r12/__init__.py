"""What the three R12 protocols share: a frozen trunk, small fitted modules, parameter ceilings.

`trunk`, `modules` and `warm` import torch, so only a running job may import them.
"""
