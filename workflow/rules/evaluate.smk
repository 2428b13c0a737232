rule decode:
    input:
        job=job_file(jobs.decode),
        model=lambda wildcards: plan.paths.model(Run.of(wildcards)),
        dataset=DATASET,
        features=plan.all_features_of,
        pretrained=plan.pretrained_of,
    output:
        captions=RESULTS / "captions/{variant}.seed{seed}.json",
        record=WORK / "decoded" / SPLIT_DIR / "{variant}.seed{seed}.json",
        attention=WORK / "decoded" / SPLIT_DIR / "{variant}.seed{seed}.npz",
    log:
        WORK / "logs/decode" / SPLIT_DIR / "{variant}.seed{seed}.log",
    benchmark:
        WORK / "benchmarks/decode" / SPLIT_DIR / "{variant}.seed{seed}.tsv"
    wildcard_constraints:
        variant=one_of(plan.with_models),
    conda:
        JAVA
    threads: plan.model_threads
    resources:
        mem_mb=plan.memory_mb,
        runtime=120,
        gpu=plan.gpus,
    params:
        settings=settings_of(jobs.decode),
    shell:
        'GPUS={resources.gpu} "$ATTNCAP_PYTHON" -m attncap.stages decode.decode {input.job:q}'
        " 2>&1 | tee {log:q} >&2"


rule caption_zero_shot:
    """Each caption is also added to an undeclared journal, from which a killed job goes on."""
    input:
        job=job_file(jobs.caption_zero_shot),
        dataset=DATASET,
        pretrained=rules.fetch_pretrained.output,
    output:
        captions=RESULTS / "captions/{variant}.seed{seed}.json",
        record=WORK / "decoded" / SPLIT_DIR / "{variant}.seed{seed}.json",
    log:
        WORK / "logs/decode" / SPLIT_DIR / "{variant}.seed{seed}.log",
    benchmark:
        WORK / "benchmarks/caption_zero_shot" / SPLIT_DIR / "{variant}.seed{seed}.tsv"
    wildcard_constraints:
        variant=one_of(plan.zero_shot),
    conda:
        JAVA
    threads: plan.model_threads
    resources:
        mem_mb=plan.memory_mb,
        runtime=max(1, round(60 * plan.compute.training_hours)),
        gpu=plan.gpus,
    params:
        settings=settings_of(jobs.caption_zero_shot),
    shell:
        'GPUS={resources.gpu} "$ATTNCAP_PYTHON" -m attncap.stages pretrained.caption {input.job:q}'
        " 2>&1 | tee {log:q} >&2"


rule take_predictions:
    """Early, so that another system's file which does not fit stops the run before any training."""
    input:
        job=job_file(jobs.take_predictions),
        dataset=DATASET,
    output:
        captions=RESULTS / "captions/{variant}.seed{seed}.json",
        record=WORK / "decoded" / SPLIT_DIR / "{variant}.seed{seed}.json",
    log:
        WORK / "logs/predictions" / SPLIT_DIR / "{variant}.seed{seed}.log",
    wildcard_constraints:
        variant=one_of(plan.predicted),
    priority: 2
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.take_predictions),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages outside.take {input.job:q} 2>&1 | tee {log:q} >&2'


rule fetch_metrics:
    """On the submitting host, since compute nodes often have no network."""
    input:
        job=job_file(jobs.fetch_metrics),
    output:
        WORK / "metrics.networks.json",
    log:
        WORK / "logs/fetch_metrics.log",
    priority: 2
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.fetch_metrics),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages score.fetch {input.job:q} 2>&1 | tee {log:q} >&2'


rule score:
    input:
        job=job_file(jobs.score),
        dataset=DATASET,
        captions=lambda wildcards: plan.paths.captions(Run.of(wildcards)),
        record=lambda wildcards: plan.paths.decoded(Run.of(wildcards)),
        networks=plan.metric_networks,
    output:
        RESULTS / "scores/{variant}.seed{seed}.json",
    log:
        WORK / "logs/score" / SPLIT_DIR / "{variant}.seed{seed}.log",
    benchmark:
        WORK / "benchmarks/score" / SPLIT_DIR / "{variant}.seed{seed}.tsv"
    wildcard_constraints:
        variant=one_of(plan.with_models + plan.outside),
    conda:
        JAVA
    threads: plan.model_threads if plan.metric_networks else 1
    resources:
        mem_mb=4000,
        runtime=240 if plan.metric_networks else 30,
        gpu=plan.gpus if plan.metric_networks else 0,
    params:
        settings=settings_of(jobs.score),
    shell:
        'GPUS={resources.gpu} "$ATTNCAP_PYTHON" -m attncap.stages score.score {input.job:q}'
        " 2>&1 | tee {log:q} >&2"


rule measure_claims:
    input:
        job=job_file(jobs.measure_claims),
        attention=plan.attention,
        captions=plan.captions,
        scenes=plan.data_sources if plan.is_scenes else [],
    output:
        RESULTS / "claims.json",
    log:
        WORK / "logs" / SPLIT_DIR / "measure_claims.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.measure_claims),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages report.measure_claims {input.job:q} 2>&1 | tee {log:q} >&2'
