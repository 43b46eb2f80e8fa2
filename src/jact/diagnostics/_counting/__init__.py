"""Stage 2: running the program, and summing each unit's statistics."""
