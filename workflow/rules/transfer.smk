# The further test sets of `test_on`. Their features come from the same networks and store.


rule prepare_test_set:
    """It keeps the test photos, less any that the experiment's models learn from."""
    input:
        job=job_file(jobs.prepare_test_set),
        sources=lambda wildcards: ancient(plan.data_sources(wildcards)),
        trained_on=DATASET,
    output:
        TEST_WORK / "dataset.json",
    log:
        WORK / "logs/test_on/{test_set}/prepare.log",
    priority: 2
    conda:
        JAVA
    threads: plan.compute.extraction_threads
    resources:
        mem_mb=4000,
        runtime=60,
    params:
        settings=settings_of(jobs.prepare_test_set),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages data.prepare_test_set {input.job:q} 2>&1 | tee {log:q} >&2'


use rule extract as extract_test_set with:
    input:
        job=job_file(jobs.extract),
        dataset=TEST_WORK / "dataset.json",
        networks=rules.fetch_networks.output,
    output:
        TEST_WORK / "features/{features}/{shard}.h5",
    log:
        WORK / "logs/test_on/{test_set}/extract/{features}.{shard}.log",
    benchmark:
        TEST_WORK / "benchmarks/extract/{features}.{shard}.tsv"


use rule pool as pool_test_set with:
    input:
        job=job_file(jobs.extract),
        dataset=TEST_WORK / "dataset.json",
        networks=rules.fetch_networks.output,
        parts=plan.parts_of,
    output:
        TEST_WORK / "features/{features}/{shard}.h5",
    log:
        WORK / "logs/test_on/{test_set}/extract/{features}.{shard}.log",
    benchmark:
        TEST_WORK / "benchmarks/pool/{features}.{shard}.tsv"


use rule decode as decode_test_set with:
    input:
        job=job_file(jobs.decode),
        model=lambda wildcards: plan.paths.model(Run.of(wildcards)),
        dataset=TEST_WORK / "dataset.json",
        features=plan.all_features_of,
        pretrained=plan.pretrained_of,
    output:
        captions=TEST_RESULTS / "captions/{variant}.seed{seed}.json",
        record=TEST_WORK / "decoded/{variant}.seed{seed}.json",
        attention=TEST_WORK / "decoded/{variant}.seed{seed}.npz",
    log:
        WORK / "logs/test_on/{test_set}/decode/{variant}.seed{seed}.log",
    benchmark:
        TEST_WORK / "benchmarks/decode/{variant}.seed{seed}.tsv"


use rule score as score_test_set with:
    input:
        job=job_file(jobs.score),
        dataset=TEST_WORK / "dataset.json",
        captions=TEST_RESULTS / "captions/{variant}.seed{seed}.json",
        record=TEST_WORK / "decoded/{variant}.seed{seed}.json",
        networks=[],
    output:
        TEST_RESULTS / "scores/{variant}.seed{seed}.json",
    log:
        WORK / "logs/test_on/{test_set}/score/{variant}.seed{seed}.log",
    benchmark:
        TEST_WORK / "benchmarks/score/{variant}.seed{seed}.tsv"
