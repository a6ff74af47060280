"""What users do with a results folder: load it, ask its status, report on it and merge it."""
