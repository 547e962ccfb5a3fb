"""The built-in suites. Each is a module of cases, as a user's is."""
