rule scenes:
    input:
        job=job_file(jobs.scenes),
    output:
        directory(WORK / "scenes"),
    log:
        WORK / "logs/scenes.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.scenes),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages scenes.generate {input.job:q} 2>&1 | tee {log:q} >&2'


rule download:
    """On the submitting host, since compute nodes often have no network."""
    input:
        job=job_file(jobs.download),
    output:
        directory(plan.paths.downloads / "{source}"),
    log:
        plan.paths.downloads / "logs/{source}.log",
    wildcard_constraints:
        source=one_of(jobs.missing_downloads()),
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.download),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages data.download {input.job:q} 2>&1 | tee {log:q} >&2'


rule prepare:
    """It reads the captions and every photo, and the job's record keeps their digests."""
    input:
        job=job_file(jobs.prepare),
        sources=ancient(plan.data_sources),
    output:
        DATASET,
    log:
        WORK / "logs/prepare.log",
    benchmark:
        WORK / "benchmarks/prepare.tsv"
    conda:
        JAVA
    threads: plan.compute.extraction_threads
    resources:
        mem_mb=4000,
        runtime=60,
    params:
        settings=settings_of(jobs.prepare),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages data.prepare {input.job:q} 2>&1 | tee {log:q} >&2'
