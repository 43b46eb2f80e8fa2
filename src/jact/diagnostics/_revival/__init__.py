"""Stage 4: replacing the weights of selected units, and their optimiser state."""
