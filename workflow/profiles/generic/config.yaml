# snakemake --workflow-profile workflow/profiles/generic --default-resources scheduler=pbs
# The scheduler is pbs, sge or lsf. docs/cluster.md shows how to add a site's account and queues.
executor: cluster-generic
cluster-generic-submit-cmd: submit.py
cluster-generic-status-cmd: status.py
cluster-generic-cancel-cmd: cancel.py
seconds-between-status-checks: 30
max-status-checks-per-second: 2

jobs: 50
# Only a ceiling on one job's threads, so that it is not this host's number of cores.
cores: 1024
local-cores: 2

# Training goes on from its checkpoint, so it gets enough attempts to outlast its wall time.
preemptible-rules: [train]
preemptible-retries: 20
retries: 2

keep-going: true
rerun-incomplete: true
latency-wait: 60
