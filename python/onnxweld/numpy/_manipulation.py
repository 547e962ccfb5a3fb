"""The namespace's manipulation."""
