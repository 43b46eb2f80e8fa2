"""Development tools. Run them as modules from the repository root."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RECORDS = ROOT / "tools" / "records"
