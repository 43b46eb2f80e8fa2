"""Imports of optional dependencies, made when a feature is first used."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Imports `module`, or raises an error that names the extra which provides it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        # Re-raise if `module` is installed but one of its own imports is missing.
        if error.name is None or not f"{module}.".startswith(f"{error.name}."):
            raise
        package = module.partition(".")[0]
        raise ModuleNotFoundError(
            f"This part of jact needs {package}, which is not installed. Run "
            f'`pip install {package}`, or get the whole "{extra}" extra with '
            f'`pip install ".[{extra}]"` in a clone of jact.',
            name=error.name,
        ) from error
