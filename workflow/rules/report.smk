rule tables:
    input:
        job=job_file(jobs.tables),
        scores=plan.scores,
        transfer_scores=plan.transfer_scores,
        sweeps=plan.sweeps,
    output:
        [report(path, category="Tables") for path in plan.tables],
    log:
        WORK / "logs" / SPLIT_DIR / "tables.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.tables),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages report.tables {input.job:q} 2>&1 | tee {log:q} >&2'


rule pdf:
    """No default target, since it needs pdflatex."""
    input:
        job=job_file(jobs.pdf),
        tables=[path for path in plan.summaries if path.suffix == ".tex"],
    output:
        RESULTS / "tables.pdf",
    log:
        WORK / "logs" / SPLIT_DIR / "pdf.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.pdf),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages report.pdf {input.job:q} 2>&1 | tee {log:q} >&2'


rule plots:
    input:
        job=job_file(jobs.plots),
        scores=plan.scores,
        sweeps=plan.sweeps,
    output:
        [report(path, category="Plots") for path in plan.plots],
    log:
        WORK / "logs" / SPLIT_DIR / "plots.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.plots),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages report.plots {input.job:q} 2>&1 | tee {log:q} >&2'


rule claims:
    input:
        job=job_file(jobs.claims),
        measured=RESULTS / "claims.json",
    output:
        [report(path, category="Claims") for path in plan.claim_tables + plan.claim_plots],
    log:
        WORK / "logs" / SPLIT_DIR / "claims.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.claims),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages report.claims {input.job:q} 2>&1 | tee {log:q} >&2'


rule pictures:
    input:
        job=job_file(jobs.pictures),
        dataset=DATASET,
        captions=plan.captions,
        attention=plan.attention,
    output:
        [report(path, category="Pictures") for path in plan.pictures],
    log:
        WORK / "logs" / SPLIT_DIR / "pictures.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.pictures),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages report.pictures {input.job:q} 2>&1 | tee {log:q} >&2'


rule html:
    input:
        job=job_file(jobs.html),
        dataset=DATASET,
        scores=plan.scores,
        transfer_scores=plan.transfer_scores,
        sweeps=plan.sweeps,
        captions=plan.captions,
        attention=plan.attention,
        plots=plan.plots + plan.claim_plots,
        claims=plan.claims,
    output:
        report(RESULTS / "pictures/report.html", category="Pictures"),
    log:
        WORK / "logs" / SPLIT_DIR / "html.log",
    localrule: True
    conda:
        JAVA
    params:
        settings=settings_of(jobs.html),
    shell:
        '"$ATTNCAP_PYTHON" -m attncap.stages report.html {input.job:q} 2>&1 | tee {log:q} >&2'
