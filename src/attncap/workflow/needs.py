"""What a whole experiment will need, from the costs of its preflight's jobs."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attncap.config.experiment import Experiment
from attncap.util.text import duration
from attncap.workflow.preflight import Costs

# Weights, Adam's two moments, the best epoch's weights and their average.
CHECKPOINT_IN_MODELS = 5
# Batches of many sizes fragment the heap: a whole run has taken 1.6 times its preflight's memory.
TRAINING_MEMORY_MARGIN = 2
_GROWING = ("decode", "score")  # with the test split
_FEATURES = ("extract", "pool")
_LONG = ("prepare", *_FEATURES, "train", "caption", *_GROWING)


@dataclass(frozen=True)
class Need:
    name: str
    jobs: int
    seconds: float  # of all its jobs
    disk: float
    memory: int  # of one process
    gpu_memory: int


def estimate(experiment: Experiment, costs: Sequence[Costs]) -> list[tuple[Costs, Need]]:
    (facts,) = (job.facts for job in costs if job.rule == "prepare")
    runs, images = _runs(experiment), facts["images"]
    seeds = Counter(variant for variant, _ in runs)
    trainings = Counter(variant for variant, _ in set(_trainings(experiment, runs)))

    def need(job: Costs) -> Need:
        name = job.rule.removesuffix("_point")
        jobs = seeds[job.wildcards["variant"]] or 1 if "seed" in job.wildcards else 1
        seconds, disk = job.fixed_seconds, float(job.written)
        if job.rule in _FEATURES:
            features, total = job.wildcards["features"], sum(images.values())
            name = f"{job.rule} {features}"
            jobs = 1 if experiment.features[features].in_one_shard else experiment.compute.shards
            seconds += job.pace("image") * total / jobs
            disk = job.facts["image_bytes"] * total / jobs
        elif job.rule == "train":
            variant = job.wildcards["variant"]
            name, jobs = f"train {variant}", trainings[variant] or 1
            settings = experiment.trained(variant).recipe.training
            batches = settings.epoch_batches(images["train"])
            epochs = max(settings.epochs, math.ceil(settings.min_steps / batches))
            validation = job.pace("image") * images["val"] / settings.processes
            seconds += epochs * (batches * job.pace("batch") + validation)
            disk *= 1 + CHECKPOINT_IN_MODELS / jobs
        elif job.rule == "caption_zero_shot":
            name = f"caption {job.wildcards['variant']}"
            seconds += job.pace("image") * images[experiment.config.evaluate_on]
        else:
            split = experiment.config.evaluate_on if name == job.rule else "val"
            growth = images[split] / facts["kept"][split] if name in _GROWING else 1
            seconds += growth * sum(n * each for loops in job.loops.values() for n, each in loops)
            disk *= growth
        return Need(name, jobs, jobs * seconds, jobs * disk, job.memory, job.gpu_memory)

    order = [*_LONG, *experiment.features, *experiment.variants]

    def place(job: Costs) -> list[int]:
        names = [
            job.rule.removesuffix("_point").removesuffix("_zero_shot"),
            *job.wildcards.values(),
        ]
        return [order.index(name) if name in order else len(order) for name in names]

    return [(job, need(job)) for job in sorted(costs, key=place)]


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
    sums = {key: sum(getattr(need, key) for need in needs) for key in ("jobs", "seconds", "disk")}
    peaks = {key: max(getattr(need, key) for need in needs) for key in ("memory", "gpu_memory")}
    return Need(name, **sums, **peaks)


def table(needs: Sequence[Need]) -> str:
    """A row for each feature set and each training. The short jobs share theirs."""

    def row_name(need: Need) -> str:
        return need.name if need.name.split()[0] in _LONG else "the rest"

    names = dict.fromkeys(map(row_name, needs))
    merged = [_total(name, [need for need in needs if row_name(need) == name]) for name in names]
    rows = [["", "jobs", "time", "disk", "memory", "GPU memory"]]
    for need in [*merged, _total("all", needs)]:
        sizes = (
            size(need.disk),
            size(need.memory),
            size(need.gpu_memory) if need.gpu_memory else "",
        )
        rows.append([need.name, str(need.jobs), duration(need.seconds), *sizes])
    if not any(need.gpu_memory for need in needs):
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
        is_set = costs.rule in ("extract", "train", "decode", "caption_zero_shot")
        way = "compute.memory_gb" if is_set else f"it with --set-resources {costs.rule}:mem_mb=N"
        yield (
            f"{need.name} took {size(need.memory * processes)} of memory"
            + (", and a whole run may take twice that" if is_training else "")
            + f", but it asks a cluster for {size(1e6 * costs.asked_mb)}; raise {way}"
        )
    if costs.asked_minutes and (seconds := need.seconds / need.jobs) > 60 * costs.asked_minutes:
        ways = dict.fromkeys(("train", "caption_zero_shot"), "compute.training_hours")
        ways |= dict.fromkeys(_FEATURES, "compute.shards")
        way = ways.get(costs.rule, f"it with --set-resources {costs.rule}:runtime=MINUTES")
        yield (
            f"{need.name} will take {duration(seconds)} a job, but asks a cluster for "
            f"{duration(60 * costs.asked_minutes)}; raise {way}"
        )


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{math.ceil(count / 1e6)} MB"
