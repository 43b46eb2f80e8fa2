"""Programs compiled for an H100. They need the `gpu-compiler` group, and no GPU."""
