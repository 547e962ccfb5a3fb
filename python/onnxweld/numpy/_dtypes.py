"""The namespace's dtypes."""
