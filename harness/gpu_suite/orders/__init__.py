"""Lists of tests in files: known lists, order files, and whatever a CI job left."""
