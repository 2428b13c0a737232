rule tables:
    input:
        scores=for_runs(SCORES),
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
        notes=table_notes(),
        outdated=lambda _: OUTDATED,
        code=REPORT_CODE,
    shell:
        "rm -f -- {params.outdated:q}; "
        "python3 -m attncap.stages report.tables --scores {input.scores:q} --output {params.folder:q}"
        " --dataset-name {params.dataset} --settings {params.settings:q} --notes {params.notes:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule plots:
    input:
        scores=for_runs(SCORES),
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
        " --settings {params.settings:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule claims:
    input:
        measured=CLAIMS,
    output:
        CLAIM_TABLES,
        CLAIM_PLOTS,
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
        tables=lambda _: str(RESULTS / "tables"),
        plots=lambda _: str(RESULTS / "plots"),
        code=REPORT_CODE,
    shell:
        "python3 -m attncap.stages report.claims --measured {input.measured:q}"
        " --tables {params.tables:q} --plots {params.plots:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"


rule pictures:
    input:
        dataset=DATASET,
        captions=for_runs(CAPTIONS),
        attention=for_runs(ATTENTION),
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
        captions=for_runs(CAPTIONS),
        attention=for_runs(ATTENTION),
        plots=PLOTS + CLAIM_PLOTS,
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
        notes=table_notes(),
        code=REPORT_CODE,
    shell:
        "python3 -m attncap.stages report.html --dataset {input.dataset:q} --scores {input.scores:q}"
        " --captions {input.captions:q} --attention {input.attention:q} --plots {input.plots:q}"
        " --measured {input.claims:q} --notes {params.notes:q}"
        " --settings {params.settings:q} --output {output:q}"
        " {params.stamp} {params.plugins} 2>&1 | tee {log:q} >&2"
