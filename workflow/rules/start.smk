rule take_start:
    """The file is no input, or Snakemake would train it again if it lies among the models."""
    output:
        START,
    log:
        LOGS / "start" / "{variant}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=4000,
        runtime=10,
        gpu=0,
    params:
        model=lambda wildcards: str(trained(wildcards).file),
        code=code_digest("start"),
    shell:
        "python3 -m attncap.stages start.take --model {params.model:q} --output {output:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"
