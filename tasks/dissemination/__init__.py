"""Delivery, and replication to other stores."""
