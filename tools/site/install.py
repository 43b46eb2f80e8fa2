"""Renders the install commands. The publishing workflow supplies the repository's URL."""

import os

from . import markup


def get_repository_url() -> str:
    return os.environ.get("REPOSITORY_URL", "")


def render_command(extra: str = "") -> str:
    extras = f"[{extra}]" if extra else ""
    if url := get_repository_url():
        target = f'"jact{extras} @ git+{url}"' if extra else f"git+{url}"
    else:
        target = f'".{extras}"' if extra else "."
    return markup.render_code(f"pip install {target}", "sh")


def render_instructions() -> str:
    if url := get_repository_url():
        return markup.join_blocks(f"Install it from [its repository]({url}):", render_command())
    return markup.join_blocks(
        "Run the install commands in the root directory of a clone of jact's repository:",
        render_command(),
    )
