"""Running kernels on given or random arguments, and judging what comes out."""
