"""The finder's training patches."""
