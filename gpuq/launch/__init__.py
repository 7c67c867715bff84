"""A kernel call becomes a job: its arguments are checked, given a device, and bound."""
