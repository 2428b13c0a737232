# A sweep's points have rules of their own, which know only the validation split.


use rule package as package_point with:
    output:
        POINT_MODEL,
    wildcard_constraints:
        variant=one_of(POINTS),
    params:
        store="",


use rule decode as decode_point with:
    input:
        **decoding_inputs(POINT_MODEL),
    output:
        captions=POINT_CAPTIONS,
        record=POINT_RECORD,
        attention=WORK / "sweeps" / f"{RUN}.npz",
    log:
        LOGS / "decode" / f"{RUN}.log",
    wildcard_constraints:
        variant=one_of(POINTS),
    params:
        split="val",


use rule score as score_point with:
    input:
        **scoring_inputs(POINT_CAPTIONS, POINT_RECORD),
    output:
        POINT_SCORES,
    log:
        LOGS / "score" / f"{RUN}.log",
    wildcard_constraints:
        variant=one_of(POINTS),
    params:
        split="val",


checkpoint sweep:
    """Only when it has run are the variant's settings known, and its own jobs planned."""
    input:
        scores=point_scores,
    output:
        SWEEP,
    log:
        LOGS / "sweep" / "{variant}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=2000,
        runtime=30,
        gpu=0,
    params:
        points=point_settings,
        by=lambda wildcards: EXPERIMENT.sweeps[wildcards.variant].by,
        grid=lambda wildcards: EXPERIMENT.sweeps[wildcards.variant].grid,
        code=code_digest("sweep", None, *METRIC_FILES),
    shell:
        "python3 -m attncap.stages sweep.choose --variant {wildcards.variant} --by {params.by:q}"
        " --points {params.points:q} --grid {params.grid} --scores {input.scores:q} --output {output:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"
