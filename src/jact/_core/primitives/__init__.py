"""The three JAX primitives that an activation can add to a jaxpr."""
