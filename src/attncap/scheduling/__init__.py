"""Where the workflow departs from Snakemake's ways: locks, signals, retries and odd paths."""
