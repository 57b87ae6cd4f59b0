"""Loading, prompting, fitting and decoding of language models.

Only `settings` may be imported while planning: every other module here imports torch.
"""
