"""Issues, checks and revokes the certificate of a compiled model."""
