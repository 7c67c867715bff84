"""What is current (the scheduler, device, scope and recording), and its public faces."""
