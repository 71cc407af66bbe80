"""The methods that can be named in place of the default."""
