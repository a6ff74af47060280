"""Files and overrides give a condition's plain keys. Hydra is known only here."""
