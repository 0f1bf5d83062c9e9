"""Running another program under hooks. Each runtime that is watched has a file."""
