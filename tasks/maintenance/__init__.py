"""The chores and checks that keep an installation going."""
