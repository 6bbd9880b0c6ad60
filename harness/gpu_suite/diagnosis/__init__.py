"""From evidence to verdicts, and which trial is next. Pure: it imports only the model."""
