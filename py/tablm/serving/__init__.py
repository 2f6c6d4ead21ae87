"""Answering callers outside Python: the ES module, and the clients of `tablm api`."""
