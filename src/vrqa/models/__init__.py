"""Everything that predicts, as plain modules."""
