"""A run's report: what it holds, how it is put together, and its forms."""
