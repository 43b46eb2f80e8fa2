"""A line for each problem: where it is, what the verdict rests on, and possible remedies."""

from collections.abc import Iterator, Sequence

from .architecture import Architecture
from .rows import Row, list_rows
from .site import Site

# With fewer samples than this, a unit that was never active may be active on 0.3% of the data.
_MIN_SAMPLES = 1000
_PROBLEMS = {
    ("nonfinite", None): "NaN or inf at {}",
    ("dead", "units"): "Dead units at {}",
    ("dead", "experts"): "Experts that are never chosen at {}",
    ("saturated", "units"): "Saturated units at {}",
    ("saturated", "heads"): "Collapsed attention heads at {}",
    ("dormant", "units"): "Dormant units at {}",
    ("dormant", "experts"): "Experts that are seldom chosen at {}",
    ("unreached", None): "No sample reached units at {}",
    ("vanishing", None): "The gradient vanishes at {}",
    ("exploding", None): "The gradient explodes at {}",
}


def list_advice(
    sites: Sequence[Site], unseen: Sequence[str], architecture: Architecture
) -> list[str]:
    layers, lines = list_rows(sites), []
    for (problem, kind), heading in _PROBLEMS.items():
        if affected := [
            row for row in layers if kind in (None, row.site.kind) and row[problem].any()
        ]:
            more = f" and {len(affected) - 3} more" if len(affected) > 3 else ""
            where = heading.format(", ".join(row.label for row in affected[:3]) + more)
            lines.append(". ".join([where, *_iter_remarks(problem, affected, architecture)]) + ".")
    blocked = [site for site in sites if site.kind == "units" and site.dead.any() and site.obstacle]
    lines += [f"{site.name} cannot be revived: {site.obstacle}." for site in blocked]
    return lines + [f"Not seen: {what}." for what in unseen]


def _iter_remarks(
    problem: str, affected: Sequence[Row], architecture: Architecture
) -> Iterator[str]:
    if problem == "unreached":
        yield "Check the mask, or give data that takes that branch or chooses that expert"
        return
    samples = min(
        row["samples"][row[problem]].min() if row[problem].ndim else row["samples"].max()
        for row in affected
    )
    yield f"This rests on {samples:,} sample{'' if samples == 1 else 's'}"
    normalise = [] if architecture.is_normalised else ["add normalisation"]
    match problem, affected[0].site.kind:
        case "nonfinite", _:
            yield "Look at the data and the weights before the first"
        case "dead" | "dormant", "experts":
            yield "Give more weight to balancing the load"
        case "dead", _:
            yield "If they died in training, lower the learning rate or warm it up"
            if samples < _MIN_SAMPLES:
                yield "They may only be rare, so diagnose more data before you revive them"
            elif any(row.site.obstacle is None for row in affected):
                yield "`revive` can replace them"
        case "saturated", "heads":
            yield "A trained model often has a few. If their logits keep growing, limit them"
        case "saturated", _:
            yield _join_remedies("use smaller weights", *normalise)
        case "dormant", _:
            yield "They add little, so the layer could be narrower"
        case "vanishing", _:
            residual = [] if architecture.branches else ["add residual connections"]
            yield _join_remedies(
                "check the weights' scale against `jact.gain`", *residual, *normalise
            )
        case "exploding", _:
            yield _join_remedies("use smaller weights", *normalise)


def _join_remedies(*remedies: str) -> str:
    text = ", or ".join(remedies)
    return text[0].upper() + text[1:]
