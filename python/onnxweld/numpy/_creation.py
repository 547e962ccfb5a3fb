"""The namespace's creation."""
