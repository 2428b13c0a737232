rule scenes:
    output:
        directory(SCENES),
    log:
        LOGS / "scenes.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=2000,
        runtime=30,
        gpu=0,
    params:
        settings=CONFIG.dataset.scenes.model_dump_json(),
        code=code_digest("scenes"),
    shell:
        "python3 -m attncap.stages scenes.generate --settings {params.settings:q} --output {output:q}"
        " {params.stamp} 2>&1 | tee {log:q} >&2"


rule download:
    """On the submitting host, since compute nodes often have no network."""
    output:
        directory(DOWNLOADS / "{source}"),
    log:
        DOWNLOADS / "logs" / "{source}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=1000,
        runtime=720,
        gpu=0,
    params:
        source=source_settings,
    shell:
        "python3 -m attncap.stages data.download --name {wildcards.source} --source {params.source:q}"
        " --output {output:q}"
        " 2>&1 | tee {log:q} >&2"


rule prepare:
    input:
        data_inputs,
    output:
        DATASET,
    log:
        LOGS / "prepare.log",
    conda:
        ENVIRONMENT
    threads: COMPUTE.extraction_threads
    resources:
        mem_mb=4000,
        runtime=60,
        gpu=0,
    params:
        settings=CONFIG.dataset.model_dump_json(exclude_defaults=True),
        captions=lambda _: str(SCENES / "dataset_scenes.json" if IS_SCENES else LOCATION.captions),
        images=lambda _: str((SCENES if IS_SCENES else LOCATION.images).absolute()),
        code=code_digest("prepare"),
    shell:
        "python3 -m attncap.stages data.prepare --settings {params.settings:q}"
        " --captions {params.captions:q} --images {params.images:q}"
        " --output {output:q} --threads {threads}"
        " {params.stamp} 2>&1 | tee {log:q} >&2"
