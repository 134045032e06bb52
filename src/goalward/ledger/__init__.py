"""What a run remembers, and the rules by which it uses that again. It makes no call to Temporal, and does no I/O."""
