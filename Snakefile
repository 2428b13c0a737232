# From images to scored tables. Run it with `snakemake --cores all`.

from snakemake.utils import min_version

min_version("9.27")


configfile: workflow.current_basedir.join("config.yaml").get_path_or_uri(secret_free=True)


include: "workflow/rules/common.smk"


if not CONFIG.tables_only:

    include: "workflow/rules/data.smk"
    include: "workflow/rules/features.smk"
    include: "workflow/rules/start.smk"
    include: "workflow/rules/train.smk"
    include: "workflow/rules/evaluation_inputs.smk"
    include: "workflow/rules/evaluate.smk"
    include: "workflow/rules/sweeps.smk"


include: "workflow/rules/report.smk"
include: "workflow/rules/stamps.smk"
include: "workflow/rules/watch.smk"


# The models are targets too, so that a clone with committed results really trains.
rule all:
    default_target: True
    input:
        SUMMARIES if CONFIG.tables_only else [*for_models(MODEL), *SUMMARIES, *PICTURES, REPORT],


# Everything but scoring and reports, for machines that only train.
rule captions:
    input:
        for_models(MODEL),
        for_runs(CAPTIONS),
