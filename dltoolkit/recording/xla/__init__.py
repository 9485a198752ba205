"""Recording with JAX. Imported only once the program has imported jax."""
