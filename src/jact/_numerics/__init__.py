"""Dtype rules, and the math backends in which formulas are written."""
