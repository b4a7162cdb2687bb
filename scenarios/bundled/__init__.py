"""Scenario files that ship with dpaudit."""
