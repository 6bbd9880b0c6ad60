"""The `gpu-suite` command, one module for each subcommand."""
