"""Runs the model on prompts and keeps what it answered, with the hidden states."""
