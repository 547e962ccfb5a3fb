"""The namespace's numpy calls."""
