"""Control charts and process capability, each with a posterior beside the classical figures."""
