# What decoding and scoring read, for a variant and for a sweep's point alike.

METRIC_NETWORKS = WORK / "metrics.networks.json"
WITH_NETWORKS = [metric for metric in EXPERIMENT.metrics if metric.needs_network]


def decoding_inputs(model):
    return {
        "model": model,
        "dataset": DATASET,
        "features": lambda w: shards(*settled(w.variant).feature_sets(w.variant)),
        "entities": [ancient(nameable(CONFIG.entities.expanduser()))] if CONFIG.entities else [],
    }


def scoring_inputs(captions, record):
    networks = [METRIC_NETWORKS] if WITH_NETWORKS else []
    return {"dataset": DATASET, "captions": captions, "record": record, "networks": networks}


def predictions_file(wildcards):
    path = EXPERIMENT.variants[wildcards.variant].files.get(int(wildcards.seed))
    return ancient(nameable(path)) if path else []


POINT_MODEL = WORK / "sweeps" / f"{RUN}.safetensors"
POINT_CAPTIONS = WORK / "sweeps" / f"{RUN}.captions.json"
POINT_RECORD = WORK / "sweeps" / f"{RUN}.record.json"
POINT_SCORES = WORK / "sweeps" / f"{RUN}.scores.json"


def point_scores(wildcards):
    seed, sweep = EXPERIMENT.seeds(wildcards.variant)[0], EXPERIMENT.sweeps[wildcards.variant]
    return [fill(POINT_SCORES, variant=point, seed=seed) for point in sweep.points]


def point_settings(wildcards):
    points = EXPERIMENT.sweeps[wildcards.variant].points.items()
    return json.dumps({name: as_resolved(own, EXPERIMENT.variants[name]) for name, own in points})
