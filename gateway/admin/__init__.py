"""The admin listener: metrics and the console."""
