"""Default configuration, installed as `vrqa.conf`."""
