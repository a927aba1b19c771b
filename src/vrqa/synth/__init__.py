"""Generated datasets with full-reference labels."""
