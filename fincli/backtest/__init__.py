"""The event engine: broker, orders, matching, ledger and results."""
