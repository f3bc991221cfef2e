"""Libraries in traced code: what they may do, the proxies of their objects, and real calls.

Reading order: `policy`, `exports`, `proxies`, `calls`, `real_calls`.
"""
