"""What the workflow's rules run: `python -m attncap.stages MODULE.FUNCTION --option value`.

A stage is a function with annotated keyword arguments in a module of this package. Each becomes an
option: a list takes any number of values, and settings are JSON. Every stage takes `--plugins`.
"""
