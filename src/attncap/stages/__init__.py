"""What the workflow's rules run: `python -m attncap.stages MODULE.FUNCTION JOB_FILE`.

A stage is a function in a module of this package, and a job file holds its arguments. To run one
by hand, give them as options instead: a list takes any number of values, and settings are JSON.
"""
