# A sweep's points have rules of their own, whose jobs know only the validation split.


use rule package as package_point with:
    output:
        WORK / "sweeps/{variant}.seed{seed}.safetensors",
    wildcard_constraints:
        variant=one_of(plan.points),


use rule decode as decode_point with:
    output:
        captions=WORK / "sweeps/{variant}.seed{seed}.captions.json",
        record=WORK / "sweeps/{variant}.seed{seed}.record.json",
        attention=WORK / "sweeps/{variant}.seed{seed}.npz",
    wildcard_constraints:
        variant=one_of(plan.points),


use rule score as score_point with:
    output:
        WORK / "sweeps/{variant}.seed{seed}.scores.json",
    wildcard_constraints:
        variant=one_of(plan.points),


checkpoint sweep:
    """Only when it has run are the variant's settings known, and its own jobs planned."""
    input:
        job=job_file(jobs.sweep),
        scores=plan.point_scores_of,
    output:
        plan.paths.sweeps / "{variant}.json",
    log:
        WORK / "logs/sweep/{variant}.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.sweep),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages sweep.choose {input.job:q} 2>&1 | tee {log:q} >&2'
