"""What each kind of attacker knows, expressed as calls to the engines."""
