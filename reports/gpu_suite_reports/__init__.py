"""Pages from frames."""
