"""What a run has achieved, as a record and as a table."""
