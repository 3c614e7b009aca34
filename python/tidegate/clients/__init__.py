"""Pacing for HTTP clients: `tidegate.clients.httpx2`, `.httpx` and `.requests`."""
