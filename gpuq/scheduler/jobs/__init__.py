"""The kinds of job: what each needs, and what it does at its turn."""
