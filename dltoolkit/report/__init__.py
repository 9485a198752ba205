"""A finished result as text, Markdown, HTML, charts or a timeline; and redaction."""
