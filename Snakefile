# From images to scored tables. Run it with `snakemake --cores all`.
#
# Each rule runs one function of attncap.stages, whose only argument is a job file: the job's
# settings, its files and its code's digests. docs/reruns.md says how that decides what reruns.

from snakemake.utils import min_version

min_version("9.27")


configfile: workflow.current_basedir.join("config.yaml").get_path_or_uri(secret_free=True)


include: "workflow/rules/common.smk"


if not plan.config.tables_only:

    include: "workflow/rules/data.smk"
    include: "workflow/rules/features.smk"
    include: "workflow/rules/train.smk"
    include: "workflow/rules/evaluate.smk"
    include: "workflow/rules/sweeps.smk"
    include: "workflow/rules/transfer.smk"


include: "workflow/rules/report.smk"


# The models are targets too, so that a clone with committed results really trains.
rule all:
    default_target: True
    input:
        [] if plan.config.tables_only else plan.models,
        plan.summaries,
        [] if plan.config.tables_only else [*plan.pictures, *rules.html.output],


# Everything but scoring and reports, for machines that only train.
rule captions:
    input:
        plan.models,
        plan.captions,
