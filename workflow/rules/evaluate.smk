rule decode:
    input:
        **decoding_inputs(MODEL),
    output:
        captions=CAPTIONS,
        record=RUN_RECORD,
        attention=ATTENTION,
    log:
        LOGS / "decode" / SIDE / f"{RUN}.log",
    wildcard_constraints:
        variant=one_of(OWN),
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


rule take_predictions:
    """Early, so that a file which does not fit stops the run before anything is trained."""
    input:
        predictions=predictions_file,
        dataset=DATASET,
    output:
        captions=CAPTIONS,
        record=RUN_RECORD,
    log:
        LOGS / "predictions" / SIDE / f"{RUN}.log",
    wildcard_constraints:
        variant=one_of(OUTSIDE),
    priority: 2
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=4000,
        runtime=10,
        gpu=0,
    params:
        split=CONFIG.evaluate_on,
        code=code_digest("outside"),
    shell:
        "python3 -m attncap.stages outside.take --predictions {input.predictions:q}"
        " --dataset {input.dataset:q} --split {params.split}"
        " --captions {output.captions:q} --run {output.record:q}"
        " {params.stamp} 2>&1 | tee {log:q} >&2"


rule fetch_metrics:
    """On the submitting host, since compute nodes often have no network."""
    output:
        METRIC_NETWORKS,
    log:
        LOGS / "fetch_metrics.log",
    priority: 2
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=2000,
        runtime=60,
        gpu=0,
    params:
        metrics=lambda _: [metric.model_dump_json() for metric in WITH_NETWORKS],
    shell:
        "python3 -m attncap.stages score.fetch --metrics {params.metrics:q} --output {output:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule score:
    input:
        **scoring_inputs(CAPTIONS, RUN_RECORD),
    output:
        SCORES,
    log:
        LOGS / "score" / SIDE / f"{RUN}.log",
    wildcard_constraints:
        variant=one_of(OWN + OUTSIDE),
    conda:
        ENVIRONMENT
    threads: model_threads if WITH_NETWORKS else 1
    resources:
        mem_mb=4000,
        runtime=240 if WITH_NETWORKS else 30,
        gpu=GPUS if WITH_NETWORKS else 0,
        device=COMPUTE.device if WITH_NETWORKS else "cpu",
    params:
        split=CONFIG.evaluate_on,
        scorer=CONFIG.scorer,
        follows=lambda w: getattr(settled(w.variant).variants[w.variant], "parent", "") or "",
        metrics=lambda _: [metric.model_dump_json() for metric in EXPERIMENT.metrics],
        code=code_digest("score", None, *METRIC_FILES),
    shell:
        "python3 -m attncap.stages score.score --dataset {input.dataset:q} --split {params.split}"
        " --captions {input.captions:q} --run {input.record:q} --scorer {params.scorer}"
        " --metrics {params.metrics:q} --follows {params.follows} --device {resources.device}"
        " --variant {wildcards.variant} --seed {wildcards.seed} --output {output:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule measure_claims:
    input:
        attention=for_models(ATTENTION),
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
