rule word_vectors:
    """On the submitting host, since an encoder is downloaded."""
    input:
        job=job_file(jobs.word_vectors),
        dataset=DATASET,
    output:
        WORK / "word_vectors/{variant}.safetensors",
    log:
        WORK / "logs/word_vectors/{variant}.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.word_vectors),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages word_vectors.look_up {input.job:q} 2>&1 | tee {log:q} >&2'


rule fetch_pretrained:
    """A language model or a pretrained captioner. Early, and on the submitting host."""
    input:
        job=job_file(jobs.fetch_pretrained),
    output:
        WORK / "pretrained/{variant}.json",
    log:
        WORK / "logs/pretrained/{variant}.log",
    priority: 2
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.fetch_pretrained),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages pretrained.fetch {input.job:q} 2>&1 | tee {log:q} >&2'


rule take_start:
    """It copies the model that `from` names."""
    input:
        job=job_file(jobs.take_start),
    output:
        WORK / "start/{variant}.safetensors",
    log:
        WORK / "logs/start/{variant}.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.take_start),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages start.take {input.job:q} 2>&1 | tee {log:q} >&2'


rule train:
    """Its checkpoint is no output, or Snakemake would delete it when the job is killed."""
    input:
        job=job_file(jobs.train),
        dataset=DATASET,
        features=plan.features_of,
        saliency=plan.saliency_of,
        parent=plan.parent_of,
        word_vectors=plan.word_vectors_of,
        pretrained=plan.pretrained_of,
    output:
        WORK / "training/{variant}.seed{seed}.safetensors",
    log:
        WORK / "logs/train/{variant}.seed{seed}.log",
    benchmark:
        WORK / "benchmarks/train/{variant}.seed{seed}.tsv"
    priority: 1
    conda:
        JAVA
    threads: lambda wildcards: plan.model_threads() * plan.processes(wildcards)
    resources:
        mem_mb=lambda wildcards: plan.memory_mb * plan.processes(wildcards),
        runtime=max(1, round(60 * plan.compute.training_hours)),
        gpu=lambda wildcards: plan.gpus * plan.processes(wildcards),
        nodes=1,  # or SLURM may spread the GPUs over several
    params:
        settings=settings_of(jobs.train),
    shell:
        'GPUS={resources.gpu} "$ATTNCAP_PYTHON" -m attncap.stages train.train {input.job:q}'
        " 2>&1 | tee {log:q} >&2"


rule package:
    """The one file that captions new photos: a model or an ensemble, and how it decodes."""
    input:
        job=job_file(jobs.package),
        members=plan.members_of,
    output:
        WORK / "models/{variant}.seed{seed}.safetensors",
    log:
        WORK / "logs/package/{variant}.seed{seed}.log",
    wildcard_constraints:
        variant=one_of(plan.with_models),
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.package),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages package.package {input.job:q} 2>&1 | tee {log:q} >&2'
