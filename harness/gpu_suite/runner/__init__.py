"""pytest in worker processes: starting and forking them, hearing them, and ending them."""
