"""The terminal-state compiler: from an initial packet and a COMMAND to the final packet at once.

`system` imports torch, so only a running job may import it.
"""
