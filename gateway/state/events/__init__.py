"""The events for the webhook: their types, the outbox that stores them, and their delivery."""
