rule word_vectors:
    """On the submitting host, since an encoder is downloaded."""
    input:
        dataset=DATASET,
        file=word_vector_file,
    output:
        WORD_VECTORS,
    log:
        LOGS / "word_vectors" / "{variant}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=4000,
        runtime=60,
        gpu=0,
    params:
        settings=lambda wildcards: trained(wildcards).word_vectors.model_dump_json(),
        vocabulary=lambda wildcards: trained(wildcards).recipe.vocabulary.model_dump_json(),
        code=code_digest("word_vectors"),
    shell:
        "python3 -m attncap.stages word_vectors.look_up --settings {params.settings:q}"
        " --vocabulary {params.vocabulary:q} --dataset {input.dataset:q} --output {output:q}"
        " {params.stamp} 2>&1 | tee {log:q} >&2"


rule train:
    """Its checkpoint is no output, or Snakemake would delete it when the job is killed."""
    input:
        dataset=DATASET,
        features=lambda wildcards: shards(trained(wildcards).features),
        saliency=lambda wildcards: shards(trained(wildcards).saliency),
        parent=lambda wildcards: weights_of([trained(wildcards).parent], wildcards.seed),
        word_vectors=word_vectors_of,
    output:
        TRAINED,
    log:
        LOGS / "train" / f"{RUN}.log",
    priority: 1
    conda:
        ENVIRONMENT
    threads: lambda wildcards: model_threads(wildcards) * processes(wildcards)
    resources:
        mem_mb=lambda wildcards: MEMORY_MB * processes(wildcards),
        runtime=max(1, round(60 * COMPUTE.training_hours)),
        gpu=lambda wildcards: GPUS * processes(wildcards),
        nodes=1,  # or SLURM may spread the GPUs over several
        device=COMPUTE.device,
        jobs_per_gpu=COMPUTE.jobs_per_gpu,
        cuda_graphs=COMPUTE.cuda_graphs,
        tensorboard=str(COMPUTE.tensorboard),
        checkpoint_minutes=str(COMPUTE.checkpoint_minutes),
    params:
        recipe=lambda wildcards: trained(wildcards).recipe.model_dump_json(),
        code=lambda wildcards: model_code("train", wildcards.variant),
        store=lambda _: str(STORE),
        kept=kept_model,
    shell:
        "python3 -m attncap.stages train.train --recipe {params.recipe:q} --seed {wildcards.seed}"
        " --dataset {input.dataset:q} --features {input.features:q}"
        " --saliency {input.saliency:q} --parent {input.parent:q} --output {output:q}"
        " --word-vectors {input.word_vectors:q}"
        " --code {params.code} --checkpoint-minutes {resources.checkpoint_minutes}"
        " --cuda-graphs {resources.cuda_graphs} --store {params.store:q} --kept {params.kept:q}"
        " --tensorboard {resources.tensorboard}"
        " --threads {threads} --device {resources.device} --jobs-per-gpu {resources.jobs_per_gpu}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule package:
    """The one file that captions new photos: a model or an ensemble, and how it decodes."""
    input:
        members=lambda w: weights_of(settled(w.variant).members(w.variant), w.seed),
    output:
        MODEL,
    log:
        LOGS / "package" / f"{RUN}.log",
    wildcard_constraints:
        variant=one_of(OWN),
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=4000,
        runtime=10,
        gpu=0,
    params:
        decoding=lambda w: settled(w.variant).variants[w.variant].decoding.model_dump_json(),
        store=lambda _: str(STORE),
        code=code_digest("package"),
    shell:
        "python3 -m attncap.stages package.package --members {input.members:q} --store {params.store:q}"
        " --decoding {params.decoding:q} --output {output:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"
