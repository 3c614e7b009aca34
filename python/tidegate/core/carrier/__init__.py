"""Carries the library's messages to Redis, over the standard library's sockets.

What to send where, and what to do in an outage, is the library's business. A carrier never sends a
message twice, and holds against the server only the time that it spends waiting for the server.
"""
