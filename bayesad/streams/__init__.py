"""The engine of a monitor, on arrays: from readings to evidence, alarms and events."""
