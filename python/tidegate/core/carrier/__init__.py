"""Carries the library's messages to Redis over redis-py's connections.

What to send where, and what to do in an outage, is the library's business. redis-py's clients and
pools are not used, because they send a command again when its fate is unknown.
"""
