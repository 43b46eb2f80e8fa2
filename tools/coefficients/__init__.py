"""Generates the polynomial coefficients in `jact._numerics`."""
