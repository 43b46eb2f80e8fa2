"""Finding and naming the activation sites of a jaxpr, for `swap` and for diagnostics."""
