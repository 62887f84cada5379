"""Process management: listening sockets, signals and workers."""
