# Reruns a job whenever its stamp (attncap.util.stamps) no longer holds.
#
# Each rule gains an input that is newer than any result, and that is marked ancient while the
# stamp holds. Its shell line must pass `{params.stamp}` and `{params.plugins}`, and its functions
# take only wildcards.

NOW = Path(".snakemake") / "attncap.now"
if workflow.is_main_process:
    write_text(NOW, str(time.time_ns()))  # new contents, or Snakemake would ignore its date


def evaluated(items, wildcards):
    for item in items:
        if callable(item) and not isinstance(item, str):
            item = item(wildcards)
        elif hasattr(item, "apply_wildcards"):
            item = item.apply_wildcards(dict(wildcards.items()))
        yield from map(str, item if isinstance(item, list) else [item])


def verbatim(value):
    """Snakemake would find wildcards in a note's or a path's braces, unless a function gave it."""
    return value if callable(value) else lambda _: value


def add_stamp(own):
    parts = [list(own.input), list(own.output), list(own.params)]

    def described(wildcards):
        inputs, outputs, params = (list(evaluated(part, wildcards)) for part in parts)
        path = WORK / "stamps" / f"{own.name}.{digests.digest(outputs[0])[:12]}.json"
        return path, digests.digest(inputs, outputs, params), inputs, outputs

    def marker(wildcards):
        # A cluster job runs whatever its stamp says.
        holds = not workflow.is_main_process or stamp_holds(*described(wildcards)[:2])
        return ancient(str(NOW)) if holds else str(NOW)

    def arguments(wildcards, input, resources):
        path, settings, inputs, outputs = described(wildcards)
        words = ["--stamp", str(path), settings, "--reads", *inputs, "--writes", *outputs]
        words += ["--gpus", str(resources.gpu)] if ON_CLUSTER else []
        if CONFIG.preflight:
            job = preflight.PreflightJob(
                rule_name=own.name,
                wildcards=dict(wildcards.items()),
                memory_mb=resources.mem_mb,
                minutes=resources.runtime,
                costs=preflight.costs_folder(EXPERIMENT) / path.name,
                known_features=CONFIG.known_features,
            )
            words += ["--preflight", job.model_dump_json()]
        return shlex.join(words)

    for place, (name, value) in enumerate(list(own.params.items())):
        own.params[place] = verbatim(value)
        setattr(own.params, name, own.params[place])
    own.set_input(now=marker)
    # Snakemake tracks no parameter that takes `input`, so moving a plugin reruns nothing.
    own.set_params(stamp=arguments, plugins=lambda wildcards, input: PLUGINS)


stamp_holds = functools.cache(is_current)
for each in workflow.rules:
    if each.output and each.name not in ["download", *USERS_RULES]:
        add_stamp(each)
