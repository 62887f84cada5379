"""Maps an identity to a `Decision` that names its rule. The caller supplies the content and the time."""
