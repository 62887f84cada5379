"""The web console, in which approvers approve, deny and reset clients."""
