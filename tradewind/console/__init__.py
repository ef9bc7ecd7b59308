"""The web console. It draws what the lower layers report, and calls their actions."""
