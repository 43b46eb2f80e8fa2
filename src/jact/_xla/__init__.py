"""Workarounds for XLA's compilers. README.md describes each."""
