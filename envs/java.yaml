# What `snakemake --sdm conda` adds to each job. Python and attncap are Snakemake's own.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - openjdk>=17
