"""Question sets: from the hub, from a file, or generated."""
