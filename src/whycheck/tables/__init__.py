"""Tables as a schema and codes, their encodings, and the files they come from."""
