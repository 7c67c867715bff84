"""Many items and many requests: `map`, `imap` and `batched`."""
