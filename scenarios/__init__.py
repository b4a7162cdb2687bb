"""Turns a scenario file into captured records."""
