rule tables:
    input:
        scores=for_runs(SCORES),
        sweeps=SWEEPS,
    output:
        TABLES,
    log:
        LOGS / SIDE / "tables.log",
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
        folder=lambda _: str(RESULTS / "tables"),
        dataset=CONFIG.dataset.name,
        notes=table_notes,
        outdated=lambda _: OUTDATED,
        experiment=EXPERIMENT.name,
        code=REPORT_CODE,
    shell:
        "rm -f -- {params.outdated:q}; "
        "python3 -m attncap.stages report.tables --scores {input.scores:q} --output {params.folder:q}"
        " --dataset-name {params.dataset} --settings {params.settings:q} --notes {params.notes:q}"
        " --experiment {params.experiment} --sweeps {input.sweeps:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule pdf:
    """No default target, since it needs pdflatex."""
    input:
        tables=[path for path in SUMMARIES if path.suffix == ".tex"],
    output:
        RESULTS / "tables.pdf",
    log:
        LOGS / SIDE / "pdf.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=1000,
        runtime=10,
        gpu=0,
    params:
        code=REPORT_CODE,
    shell:
        "python3 -m attncap.stages report.pdf --tables {input.tables:q} --output {output:q}"
        " {params.stamp} 2>&1 | tee {log:q} >&2"


rule plots:
    input:
        scores=for_runs(SCORES),
        sweeps=SWEEPS,
    output:
        PLOTS,
    log:
        LOGS / SIDE / "plots.log",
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
        folder=lambda _: str(RESULTS / "plots"),
        code=REPORT_CODE,
    shell:
        "python3 -m attncap.stages report.plots --scores {input.scores:q} --output {params.folder:q}"
        " --settings {params.settings:q} --sweeps {input.sweeps:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule claims:
    input:
        measured=CLAIMS,
    output:
        CLAIM_TABLES,
    log:
        LOGS / SIDE / "claims.log",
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
        tables=lambda _: str(RESULTS / "tables"),
        plots=lambda _: str(RESULTS / "plots"),
        experiment=EXPERIMENT.name,
        split=CONFIG.evaluate_on,
        code=REPORT_CODE,
    shell:
        "python3 -m attncap.stages report.claims --measured {input.measured:q}"
        " --tables {params.tables:q} --plots {params.plots:q} --settings {params.settings:q}"
        " --experiment {params.experiment} --split {params.split}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule pictures:
    input:
        dataset=DATASET,
        captions=for_runs(CAPTIONS),
        attention=for_models(ATTENTION),
    output:
        PICTURES,
    log:
        LOGS / SIDE / "pictures.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=4000,
        runtime=30,
        gpu=0,
    params:
        settings=CONFIG.report.model_dump_json(),
        folder=lambda _: str(RESULTS / "pictures"),
        code=REPORT_CODE,
    shell:
        "python3 -m attncap.stages report.pictures --dataset {input.dataset:q}"
        " --captions {input.captions:q} --attention {input.attention:q}"
        " --output {params.folder:q} --settings {params.settings:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule html:
    input:
        dataset=DATASET,
        scores=for_runs(SCORES),
        sweeps=SWEEPS,
        captions=for_runs(CAPTIONS),
        attention=for_models(ATTENTION),
        plots=PLOTS,
        after=CLAIM_TABLES,  # their rule also draws the claims' plots
        claims=[CLAIMS] if HAS_CLAIMS else [],
    output:
        REPORT,
    log:
        LOGS / SIDE / "html.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=4000,
        runtime=30,
        gpu=0,
    params:
        settings=CONFIG.report.model_dump_json(),
        notes=table_notes,
        experiment=EXPERIMENT.name,
        code=REPORT_CODE,
    shell:
        "python3 -m attncap.stages report.html --dataset {input.dataset:q} --scores {input.scores:q}"
        " --captions {input.captions:q} --attention {input.attention:q} --plots {input.plots:q}"
        " --measured {input.claims:q} --notes {params.notes:q}"
        " --settings {params.settings:q} --output {output:q}"
        " --experiment {params.experiment} --sweeps {input.sweeps:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"
