"""What a whole experiment will need, from the costs of its preflight's jobs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attncap.config.experiment import Experiment
from attncap.util.durations import duration
from attncap.workflow.preflight import Costs

# Weights, Adam's two moments, the best epoch's weights and their average.
CHECKPOINT_IN_MODELS = 5
# Batches of many sizes fragment the heap: a whole run has taken 1.6 times its preflight's memory.
TRAINING_MEMORY_MARGIN = 2
_GROWING = ("decode", "score")  # with the test split
_FEATURES = ("extract", "pool")
_LONG = ("prepare", *_FEATURES, "train", *_GROWING)


@dataclass(frozen=True)
class Need:
    name: str
    jobs: int
    seconds: float  # of all its jobs
    disk: float
    memory: int  # of one process
    gpu_memory: int


def estimate(experiment: Experiment, costs: Sequence[Costs]) -> list[tuple[Costs, Need]]:
    (facts,) = (own.facts for own in costs if own.rule == "prepare")
    runs, images = _runs(experiment), facts["images"]
    seeds = Counter(variant for variant, _ in runs)
    trainings = Counter(variant for variant, _ in set(_trainings(experiment, runs)))

    def need(own: Costs) -> Need:
        name = own.rule.removesuffix("_point")
        jobs = seeds[own.wildcards["variant"]] or 1 if "seed" in own.wildcards else 1
        seconds, disk = own.fixed_seconds, float(own.written)
        if own.rule in _FEATURES:
            features, total = own.wildcards["features"], sum(images.values())
            name = f"{own.rule} {features}"
            jobs = 1 if experiment.features[features].in_one_shard else experiment.compute.shards
            seconds += own.pace("image") * total / jobs
            disk = own.facts["image_bytes"] * total / jobs
        elif own.rule == "train":
            variant = own.wildcards["variant"]
            name, jobs = f"train {variant}", trainings[variant] or 1
            settings = experiment.trained(variant).recipe.training
            batches = math.ceil(images["train"] / settings.batch_images)
            epochs = max(settings.epochs, math.ceil(settings.min_steps / batches))
            validation = own.pace("image") * images["val"] / settings.processes
            seconds += epochs * (batches * own.pace("batch") + validation)
            disk *= 1 + CHECKPOINT_IN_MODELS / jobs
        else:
            split = experiment.config.evaluate_on if name == own.rule else "val"
            growth = images[split] / facts["kept"][split] if name in _GROWING else 1
            seconds += growth * sum(n * each for loops in own.loops.values() for n, each in loops)
            disk *= growth
        return Need(name, jobs, jobs * seconds, jobs * disk, own.memory, own.gpu_memory)

    order = [*_LONG, *experiment.features, *experiment.variants]

    def place(own: Costs) -> list[int]:
        names = [own.rule.removesuffix("_point"), *own.wildcards.values()]
        return [order.index(name) if name in order else len(order) for name in names]

    return [(own, need(own)) for own in sorted(costs, key=place)]


def _runs(experiment: Experiment) -> list[tuple[str, int]]:
    """With the points of the sweeps that they wait for."""
    swept = {name for variant in experiment.config.run for name in experiment.waits_for[variant]}
    points = ((point, name) for name in swept for point in experiment.sweeps[name].points)
    return [*experiment.runs, *((point, experiment.seeds(name)[0]) for point, name in points)]


def _trainings(experiment: Experiment, runs: list[tuple[str, int]]) -> Iterator[tuple[str, int]]:
    for variant, seed in runs:
        for member in experiment.members(variant):
            yield from ((experiment.training_of(n), seed) for n in experiment.ancestry(member))


def _total(name: str, needs: Sequence[Need]) -> Need:
    sums = {key: sum(getattr(own, key) for own in needs) for key in ("jobs", "seconds", "disk")}
    peaks = {key: max(getattr(own, key) for own in needs) for key in ("memory", "gpu_memory")}
    return Need(name, **sums, **peaks)


def table(needs: Sequence[Need]) -> str:
    """A row for each feature set and each training. The short jobs share theirs."""

    def row_name(need: Need) -> str:
        return need.name if need.name.split()[0] in _LONG else "the rest"

    names = dict.fromkeys(map(row_name, needs))
    merged = [_total(name, [own for own in needs if row_name(own) == name]) for name in names]
    rows = [["", "jobs", "time", "disk", "memory", "GPU memory"]]
    for own in [*merged, _total("all", needs)]:
        sizes = (size(own.disk), size(own.memory), size(own.gpu_memory) if own.gpu_memory else "")
        rows.append([own.name, str(own.jobs), duration(own.seconds), *sizes])
    if not any(own.gpu_memory for own in needs):
        rows = [row[:-1] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows
    )


def beyond_requests(experiment: Experiment, costs: Costs, need: Need) -> Iterator[str]:
    """Where a cluster would end the job."""
    is_training = costs.rule == "train"
    variant = costs.wildcards.get("variant", "")
    processes = experiment.trained(variant).recipe.training.processes if is_training else 1
    margin = TRAINING_MEMORY_MARGIN if is_training else 1
    if costs.asked_mb and need.memory * processes * margin > 1e6 * costs.asked_mb:
        is_set = costs.rule in ("extract", "train", "decode")
        way = "compute.memory_gb" if is_set else f"it with --set-resources {costs.rule}:mem_mb=N"
        yield (
            f"{need.name} took {size(need.memory * processes)} of memory"
            + ", and a whole run may take twice that" * is_training
            + f", but it asks a cluster for {size(1e6 * costs.asked_mb)}; raise {way}"
        )
    if costs.asked_minutes and (seconds := need.seconds / need.jobs) > 60 * costs.asked_minutes:
        ways = {"train": "compute.training_hours", **dict.fromkeys(_FEATURES, "compute.shards")}
        way = ways.get(costs.rule, f"it with --set-resources {costs.rule}:runtime=MINUTES")
        yield (
            f"{need.name} will take {duration(seconds)} a job, but asks a cluster for "
            f"{duration(60 * costs.asked_minutes)}; raise {way}"
        )


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{math.ceil(count / 1e6)} MB"
