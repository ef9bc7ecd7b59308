"""The database under the ledger: connections, transactions and migrations."""
