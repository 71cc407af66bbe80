"""Tables with several rows for each entity, in wide or long form."""
