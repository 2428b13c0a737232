# A job that never ends by itself, under attncap's handling of faults.

from attncap.workflow.patches import patch_snakemake

if workflow.is_main_process:
    patch_snakemake()


rule train:
    output:
        "model",
    resources:
        mem_mb=100,
        runtime=30,
    shell:
        "echo >> starts; sleep 1800"
