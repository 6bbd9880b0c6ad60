"""Hides the real bindings. See fake_card."""
