"""Builds an activation from its formula: argument checks, the JVP rule and the registry."""
