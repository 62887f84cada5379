"""Developers' applications for approval, and users' requests for a connector. Neither affects a decision."""
