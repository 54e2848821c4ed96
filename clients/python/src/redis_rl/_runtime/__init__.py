"""What differs between threads, asyncio and forked processes. It knows nothing of the module."""
