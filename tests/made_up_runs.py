"""Run folders whose numbers are chosen, so that what a report should say can be worked out."""

import json

from mava_like.runs.formats import FORMAT_VERSION

HOSTILE = """</script></title><script>alert(1)</script><img src=x onerror='"&$x^{$%{y}<b>'>"""


def record(source, steps, **fields):
    counts = {"executor_steps": steps, "trainer_steps": steps // 10}
    return {"source": source, "seconds": steps / 100, **counts, **fields}


def write_run(path, scores, seed=0, state="finished", more=(), system_config=(), **settings):
    """`scores` are evaluations 1,000 steps apart. A finished run's last one is the final."""
    path.mkdir(parents=True)
    config = {"system": "ppo", "env": "Task", "env_kwargs": {}, "seed": seed, **settings}
    config["system_config"] = dict(system_config)
    header = {"format_version": FORMAT_VERSION, "conventions": [], "changes": []}
    (path / "config.json").write_text(json.dumps(config | header | {"given": config}))
    records = [record("evaluator", 1000 * i, mean_return=score) for i, score in enumerate(scores)]
    if records and state == "finished":
        records[-1]["final"] = True
    steps = 1000 * max(len(scores) - 1, 0)
    status = {
        "state": state,
        "error": f"It broke: {HOSTILE}" if state == "failed" else None,
        "counts": {"executor_steps": steps, "trainer_steps": steps // 10},
        "nodes": [
            {"name": "trainer", "restarts": 0, "calls": ["counter"]},
            {"name": "counter", "restarts": 0, "calls": []},
        ],
    }
    (path / "status.json").write_text(json.dumps(status))
    (path / "metrics.jsonl").write_text("".join(json.dumps(r) + "\n" for r in [*records, *more]))
    return path


def write_group(folder, finals, **settings):
    """A run for each final score, which rises to it from 0."""
    name = f"group{len(list(folder.glob('*-0')))}"
    for seed, final in enumerate(finals):
        write_run(folder / f"{name}-{seed}", [final * i / 4 for i in range(5)], seed, **settings)
