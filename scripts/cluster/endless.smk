# A job that never ends by itself, under attncap's handling of faults.

from attncap.scheduling.endings import end_cleanly

end_cleanly(workflow)


rule train:
    output:
        "model",
    resources:
        mem_mb=100,
        runtime=30,
    shell:
        "echo >> starts; sleep 1800"
