rule fetch_networks:
    """On the submitting host, since compute nodes often have no network."""
    input:
        job=job_file(jobs.fetch_networks),
    output:
        WORK / "features/{features}.networks.json",
    log:
        WORK / "logs/networks/{features}.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.fetch_networks),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages features.fetch {input.job:q} 2>&1 | tee {log:q} >&2'


rule extract:
    """One shard of a grid, of a detector's boxes or regions, or of saliency maps."""
    input:
        job=job_file(jobs.extract),
        dataset=DATASET,
        networks=rules.fetch_networks.output,
    output:
        WORK / "features/{features}/{shard}.h5",
    log:
        WORK / "logs/extract/{features}.{shard}.log",
    benchmark:
        WORK / "benchmarks/extract/{features}.{shard}.tsv"
    wildcard_constraints:
        features=one_of(plan.extracted),
    conda:
        JAVA
    threads: plan.compute.extraction_threads
    resources:
        mem_mb=plan.memory_mb,
        runtime=240,
        gpu=plan.extraction_gpus,
    params:
        settings=settings_of(jobs.extract),
    shell:
        'GPUS={resources.gpu} "$ATTNCAP_PYTHON" -m attncap.stages features.extract {input.job:q}'
        " 2>&1 | tee {log:q} >&2"


rule pool:
    """One shard of regions or of a coarser grid, from a stored grid. It runs no network."""
    input:
        job=job_file(jobs.extract),
        dataset=DATASET,
        networks=rules.fetch_networks.output,
        parts=plan.parts_of,
    output:
        WORK / "features/{features}/{shard}.h5",
    log:
        WORK / "logs/extract/{features}.{shard}.log",
    benchmark:
        WORK / "benchmarks/pool/{features}.{shard}.tsv"
    wildcard_constraints:
        features=one_of(plan.pooled),
    conda:
        JAVA
    resources:
        mem_mb=4000,
        runtime=60,
    params:
        settings=settings_of(jobs.extract),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages features.extract {input.job:q} 2>&1 | tee {log:q} >&2'
