"""The job log: its records, how they are written, and what reads them."""
