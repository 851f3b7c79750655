"""The public databases: each supplies its SQL and its rules to one pipeline."""
