"""What the `sftp` and `ssh` methods share: the connection, the login and the remote shell."""
