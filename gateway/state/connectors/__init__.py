"""Records of the connectors that have called: collection, merging, storage and eviction."""
