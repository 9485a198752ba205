"""Reports as one self-contained HTML file, and their charts."""
