"""Events, and the Problems, alarms and alerts that are made of them."""
