"""Statistics on plain arrays, each written once."""
