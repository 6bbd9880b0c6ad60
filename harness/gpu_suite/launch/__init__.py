"""The error catalogue, the log reader and the launch budget."""
