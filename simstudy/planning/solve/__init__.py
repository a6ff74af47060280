"""The `solver` takes a `question`, has a `search` walk along each `curve`, and gives `answers`."""
