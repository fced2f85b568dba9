"""Checkpoints with a published model's exact shapes and random weights. synth.py is the command."""
