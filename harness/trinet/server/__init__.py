"""OpenAI's HTTP API over one model and one engine, with a signed statement in every reply."""
