"""The catalogue: the Hosts and Destinations of an installation, and the file that declares them."""
