"""What every job is made of: its edges, its stream, its turn and its result."""
