"""Talking to Hosts: logging in, probing, and reading or writing stores through them."""
