usage:
  mandatory-flags:
    desc: >-
      First install attncap with pip, from the same tag, into Snakemake's environment.
      Conda then provides Java, for the official scorer.
  software-stack-deployment:
    conda: true
  report: false
