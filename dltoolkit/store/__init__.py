"""The schema, the layout on disk, the cache, and the SQL catalog over them."""
