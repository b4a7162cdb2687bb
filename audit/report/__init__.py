"""The report: its fields, and how it is shown and saved."""
