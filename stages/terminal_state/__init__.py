"""The terminal-state compiler: from an initial packet and a COMMAND to the final packet at once.

`fields`, `network`, `fitting` and `warm` import torch, so only a running job may import them.
"""
