"""The namespace's sorting."""
