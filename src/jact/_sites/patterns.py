"""Selecting sites by the shell-style patterns in `include` and `exclude`."""

import fnmatch
from collections.abc import Sequence

type Patterns = str | Sequence[str]


def check_patterns(caller: str, include: object, exclude: object) -> None:
    for name, patterns in (("include", include), ("exclude", exclude)):
        if not (isinstance(patterns, Sequence) and all(isinstance(p, str) for p in patterns)):
            raise TypeError(
                f"{caller}: {name} must be a pattern such as '*/relu', or a list of "
                f"them, got {patterns!r:.60}."
            )


def list_patterns(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns)


def matches_any(name: str, patterns: Patterns) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in list_patterns(patterns))


def select_sites(
    caller: str, names: Sequence[str], include: Patterns, exclude: Patterns
) -> list[str]:
    """Returns the names that match `include` and not `exclude`. Raises if there are none."""
    selected = [n for n in names if matches_any(n, include) and not matches_any(n, exclude)]
    if not selected:
        raise ValueError(
            f"{caller}: no site is left by include={include!r} and "
            f"exclude={exclude!r}. The sites are {', '.join(names)}."
        )
    return selected
