"""The public face: the two clients, their settings and their decorators."""
