rule decode:
    input:
        model=MODEL,
        dataset=DATASET,
        features=lambda wildcards: shards(*EXPERIMENT.feature_sets(wildcards.variant)),
        entities=[ancient(nameable(CONFIG.entities.expanduser()))] if CONFIG.entities else [],
    output:
        captions=CAPTIONS,
        record=RUN_RECORD,
        attention=ATTENTION,
    log:
        LOGS / "decode" / SIDE / f"{RUN}.log",
    conda:
        ENVIRONMENT
    threads: model_threads
    resources:
        mem_mb=MEMORY_MB,
        runtime=120,
        gpu=GPUS,
        device=COMPUTE.device,
        jobs_per_gpu=COMPUTE.jobs_per_gpu,
    params:
        split=CONFIG.evaluate_on,
        code=lambda wildcards: model_code("decode", wildcards.variant),
    shell:
        "python3 -m attncap.stages decode.decode --model {input.model:q} --split {params.split}"
        " --dataset {input.dataset:q} --features {input.features:q} --entities {input.entities:q}"
        " --captions {output.captions:q} --run {output.record:q} --attention {output.attention:q}"
        " --threads {threads} --device {resources.device} --jobs-per-gpu {resources.jobs_per_gpu}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule score:
    input:
        dataset=DATASET,
        captions=CAPTIONS,
        record=RUN_RECORD,
    output:
        SCORES,
    log:
        LOGS / "score" / SIDE / f"{RUN}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=4000,
        runtime=30,
        gpu=0,
    params:
        split=CONFIG.evaluate_on,
        scorer=CONFIG.scorer,
        follows=lambda wildcards: getattr(EXPERIMENT.variants[wildcards.variant], "parent", "")
        or "",
        metrics=lambda _: [metric.model_dump_json() for metric in EXPERIMENT.metrics],
        code=code_digest("score", None, *METRIC_FILES),
    shell:
        "python3 -m attncap.stages score.score --dataset {input.dataset:q} --split {params.split}"
        " --captions {input.captions:q} --run {input.record:q} --scorer {params.scorer}"
        " --metrics {params.metrics:q} --follows {params.follows}"
        " --variant {wildcards.variant} --seed {wildcards.seed} --output {output:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule measure_claims:
    input:
        attention=for_runs(ATTENTION),
        captions=for_runs(CAPTIONS),
        scenes=[SCENES] if IS_SCENES else [],
    output:
        CLAIMS,
    log:
        LOGS / SIDE / "measure_claims.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=2000,
        runtime=30,
        gpu=0,
    params:
        settings=CONFIG.report.model_dump_json(),
        truth=lambda _: [str(SCENES / "truth.json")] if IS_SCENES else [],
        code=REPORT_CODE,
    shell:
        "python3 -m attncap.stages report.measure_claims --settings {params.settings:q}"
        " --attention {input.attention:q} --captions {input.captions:q}"
        " --truth {params.truth:q} --output {output:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"
