"""From a config to jobs, and all that ties them to Snakemake. The rules are in workflow/rules."""
