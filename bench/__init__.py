"""Measures the gateway. `make bench` runs it; `python -m bench --help` lists the options."""
