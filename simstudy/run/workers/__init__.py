"""The pools on which jobs run: `local` processes, or `remote` workers, which may be `queued`."""
