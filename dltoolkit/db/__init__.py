"""DuckDB connections, threads that share one, and columns between NumPy and Arrow."""
