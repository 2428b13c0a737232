rule fetch_networks:
    """On the submitting host, since compute nodes often have no network."""
    output:
        NETWORKS,
    log:
        LOGS / "networks" / "{features}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=2000,
        runtime=60,
        gpu=0,
    params:
        settings=feature_settings,
        code=feature_code,
    shell:
        "python3 -m attncap.stages features.fetch --settings {params.settings:q} --output {output:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule extract:
    """One shard of a grid, of a detector's boxes or regions, or of saliency maps."""
    input:
        dataset=DATASET,
        networks=NETWORKS,
        files=feature_files,
    output:
        SHARD,
    log:
        LOGS / "extract" / "{features}.{shard}.log",
    wildcard_constraints:
        features=one_of(name for name in EXPERIMENT.features if not EXPERIMENT.parts_of(name)),
    conda:
        ENVIRONMENT
    threads: COMPUTE.extraction_threads
    resources:
        mem_mb=MEMORY_MB,
        runtime=240,
        gpu=feature_gpus,
        device=COMPUTE.device,
        jobs_per_gpu=COMPUTE.jobs_per_gpu,
    params:
        settings=feature_settings,
        shards=COMPUTE.shards,
        code=feature_code,
        store=lambda _: str(STORE),
    shell:
        "python3 -m attncap.stages features.extract --settings {params.settings:q}"
        " --dataset {input.dataset:q} --output {output:q}"
        " --shard {wildcards.shard} --shards {params.shards} --store {params.store:q} --code {params.code}"
        " --threads {threads} --device {resources.device} --jobs-per-gpu {resources.jobs_per_gpu}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule pool:
    """One shard of regions or of a coarser grid, from a stored grid. It runs no network."""
    input:
        dataset=DATASET,
        networks=NETWORKS,
        parts=feature_parts,
    output:
        SHARD,
    log:
        LOGS / "extract" / "{features}.{shard}.log",
    wildcard_constraints:
        features=one_of(name for name in EXPERIMENT.features if EXPERIMENT.parts_of(name)),
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=4000,
        runtime=60,
        gpu=0,
    params:
        settings=feature_settings,
        shards=COMPUTE.shards,
        code=feature_code,
        store=lambda _: str(STORE),
    shell:
        "python3 -m attncap.stages features.extract --settings {params.settings:q}"
        " --dataset {input.dataset:q} --parts {input.parts:q} --output {output:q}"
        " --shard {wildcards.shard} --shards {params.shards} --store {params.store:q} --code {params.code}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"
