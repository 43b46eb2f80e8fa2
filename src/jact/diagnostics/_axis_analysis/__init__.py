"""Stage 1: finding the sites, and which of their elements are units and which are samples."""
