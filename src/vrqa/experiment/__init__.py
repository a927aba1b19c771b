"""Settings, jobs and run folders."""
