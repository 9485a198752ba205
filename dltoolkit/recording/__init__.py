"""Record a PyTorch or JAX program. Nothing here imports analysis code, or a framework unasked."""
