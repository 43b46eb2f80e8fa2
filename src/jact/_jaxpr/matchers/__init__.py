"""Matchers, which find the equations that compute one activation."""
