"""Results as typed values, and their text, Markdown, LaTeX and HTML."""
