"""Generates the documentation site's pages, figures and data by calling the library."""

from .. import ROOT

DOCS = ROOT / "docs"
