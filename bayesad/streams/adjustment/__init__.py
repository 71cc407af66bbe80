"""What is known of a row before it is forecast."""
