"""The process environment: network timeouts, and the sandbox in which a user's code runs."""
