"""Tracing a function, matching the activations in its jaxpr, and interpreting that jaxpr."""
