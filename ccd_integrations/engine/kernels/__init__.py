"""Device-specific attention and matrix kernels."""
